// Running tasks on PyTorch's threads.
#pragma once

#include <atomic>
#include <cstdlib>

#include "vector.h"

#define RELIGHT_EXPORT extern "C" __attribute__((visibility("default")))

namespace relight {

// GOMP_parallel of the OpenMP runtime that PyTorch loaded, or null. A second runtime's threads would
// fight PyTorch's for the cores, so these libraries link to none.
using Launcher = void (*)(void (*work)(void*), void* data, unsigned threads, unsigned flags);
extern Launcher launcher;

// Mirrored in relight/_kernels/native.py.
enum class Status : int { kDone, kNoMemory, kBadIndex };

// Uninitialised memory for the length of a scope. It is null if there was none.
template <typename T>
class Scratch {
 public:
  explicit Scratch(Index count) : items_(static_cast<T*>(std::malloc(count * sizeof(T)))) {}
  Scratch(const Scratch&) = delete;
  ~Scratch() { std::free(items_); }
  operator T*() const { return items_; }

 private:
  T* const items_;
};

// Calls task(0) to task(count - 1), each on whichever thread is free.
template <typename Task>
void parallel_for(Index count, int threads, const Task& task) {
  struct Queue {
    const Task& task;
    Index count;
    std::atomic<Index> next;
  } queue{task, count, {0}};
  auto drain = [](void* data) {
    auto& shared = *static_cast<Queue*>(data);
    for (Index at; (at = shared.next.fetch_add(1, std::memory_order_relaxed)) < shared.count;) shared.task(at);
  };
  if (launcher && threads > 1 && count > 1) {
    launcher(drain, &queue, threads, 0);
  } else {
    drain(&queue);
  }
}

// Where part `at` starts when `total` items are cut into `parts` whose sizes differ by one at most.
constexpr Index cut(Index total, Index parts, Index at) { return total * at / parts; }

}  // namespace relight
