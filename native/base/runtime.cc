#include "base/runtime.h"

#include "base/elements.h"

relight::Launcher relight::launcher = nullptr;
int (*relight::thread_number)() = nullptr;

void relight_set_threads(relight::Launcher launcher, int (*thread_number)()) {
  relight::launcher = launcher;
  relight::thread_number = thread_number;
}
RELIGHT_EXPORT(relight_set_threads);

bool relight_has_half() { return RELIGHT_HAS_HALF; }
RELIGHT_EXPORT(relight_has_half);

// 0 for the baseline, 1 for AVX2 and 2 for AVX-512. Ask the baseline library, which runs anywhere.
int relight_processor_level() {
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 0;  // F16C came before both.
  return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq")
             ? 2
             : 1;
#else
  return 0;
#endif
}
RELIGHT_EXPORT(relight_processor_level);
