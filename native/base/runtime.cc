#include "base/runtime.h"

#if defined(_WIN32)
#include <malloc.h>
#endif

#include "base/elements.h"

namespace relight {
namespace {

// GCC's entry to a parallel region, which LLVM's and Intel's runtimes also have on Linux.
void (*gomp_parallel)(void (*work)(void*), void* data, unsigned threads, unsigned flags) = nullptr;

// Their own entries. Each takes a place in the source, and passes its last arguments on after two numbers.
struct Location {
  std::int32_t reserved, flags, more_reserved[2];
  const char* source;
};
using Outlined = void (*)(std::int32_t* thread, std::int32_t* bound, ...);
void (*fork_call)(const Location*, std::int32_t count, Outlined, ...) = nullptr;
std::int32_t (*global_thread_num)(const Location*) = nullptr;
void (*push_num_threads)(const Location*, std::int32_t thread, std::int32_t threads) = nullptr;

void run_outlined(std::int32_t*, std::int32_t*, void (*work)(void*), void* data) { work(data); }

template <typename Function>
void point(Function*& function, void* address) {
  function = reinterpret_cast<Function*>(address);
}

}  // namespace

bool has_threads = false;
int (*thread_number)() = nullptr;

void launch(void (*work)(void*), void* data, int threads) {
  if (gomp_parallel) return gomp_parallel(work, data, threads, 0);
  static Location here{0, 2, {}, ";unknown;unknown;0;0;;"};  // The flag says that the caller is compiled C.
  push_num_threads(&here, global_thread_num(&here), threads);
  fork_call(&here, 2, reinterpret_cast<Outlined>(reinterpret_cast<void*>(run_outlined)), work, data);
}

#if defined(_WIN32)
void* allocate(std::size_t bytes) { return _aligned_malloc(bytes + 64, 64); }
void release(void* memory) { _aligned_free(memory); }
#else
void* allocate(std::size_t bytes) {
  void* memory;
  return posix_memalign(&memory, 64, (bytes / 64 + 1) * 64) ? nullptr : memory;
}
void release(void* memory) { std::free(memory); }
#endif

// Takes the runtime's functions of these names, or null for those that it lacks. Returns whether they are enough.
bool relight_set_threads(void* omp_get_thread_num, void* GOMP_parallel, void* kmpc_fork_call,
                         void* kmpc_global_thread_num, void* kmpc_push_num_threads) {
  point(thread_number, omp_get_thread_num);
  point(gomp_parallel, GOMP_parallel);
  point(fork_call, kmpc_fork_call);
  point(global_thread_num, kmpc_global_thread_num);
  point(push_num_threads, kmpc_push_num_threads);
  return has_threads = thread_number && (gomp_parallel || (fork_call && global_thread_num && push_num_threads));
}
RELIGHT_EXPORT(relight_set_threads);

bool relight_has_threads() { return has_threads; }
RELIGHT_EXPORT(relight_has_threads);

}  // namespace relight

bool relight_has_half() { return RELIGHT_HAS_HALF; }
RELIGHT_EXPORT(relight_has_half);

// 0 for the baseline, 1 for AVX2 and 2 for AVX-512. Ask the baseline library, which runs anywhere.
int relight_processor_level() {
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 0;  // F16C came before both.
  return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                 __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw")
             ? 2
             : 1;
#else
  return 0;
#endif
}
RELIGHT_EXPORT(relight_processor_level);
