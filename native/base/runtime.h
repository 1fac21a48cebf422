// Running tasks on PyTorch's threads.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "base/abi.h"
#include "base/vector.h"

namespace relight {

// Calls work(data) on each of some threads of the OpenMP runtime that PyTorch loaded, if `has_threads`. A second
// runtime's threads would fight PyTorch's for the cores, so these libraries link to none.
void launch(void (*work)(void*), void* data, int threads);
extern bool has_threads;
extern int (*thread_number)();  // omp_get_thread_num of the same runtime.

// Returns memory that is aligned to a cache line, or null.
void* allocate(std::size_t bytes);
void release(void* memory);

// As in C, zero is success.
RELIGHT_ENUM(Status, int, kDone, kNoMemory, kBadIndex);

// Uninitialised memory, aligned to a cache line, for the length of a scope. It is null if there was none.
template <typename T>
class Scratch {
 public:
  explicit Scratch(Index count) : items_(static_cast<T*>(allocate(count * sizeof(T)))) {}
  Scratch(const Scratch&) = delete;
  ~Scratch() { release(items_); }
  operator T*() const { return items_; }

 private:
  T* const items_;
};

// Where part `at` starts when `total` items are cut into `parts` whose sizes differ by one at most.
constexpr Index cut(Index total, Index parts, Index at) { return total * at / parts; }

// Part `at` of those.
struct Range {
  Range(Index total, Index parts, Index at) : first(cut(total, parts, at)), count(cut(total, parts, at + 1) - first) {}
  Index first, count;
};

// Calls task(0) to task(count - 1). Each thread starts on its own share, which is the same part of an array from
// one kernel to the next and so still in its cache, and then helps the others.
template <typename Task>
void parallel_for(Index count, int threads, const Task& task) {
  constexpr Index kMaxShares = 64;
  struct alignas(64) Share {
    std::atomic<Index> next;
    Index end;
  };
  struct Queue {
    const Task& task;
    Index count;
    Share* shares;
  };
  Share shares[kMaxShares];
  Queue queue{task, has_threads ? std::clamp<Index>(std::min<Index>(count, threads), 1, kMaxShares) : 1, shares};
  for (Index at = 0; at < queue.count; ++at) {
    shares[at].next.store(cut(count, queue.count, at), std::memory_order_relaxed);
    shares[at].end = cut(count, queue.count, at + 1);
  }
  auto drain = [](void* data) {
    const Queue& queue = *static_cast<Queue*>(data);
    for (Index turn = 0, own = queue.count > 1 ? thread_number() : 0; turn < queue.count; ++turn) {
      Share& share = queue.shares[(own + turn) % queue.count];
      for (Index at; (at = share.next.fetch_add(1, std::memory_order_relaxed)) < share.end;) queue.task(at);
    }
  };
  if (queue.count > 1) {
    launch(drain, &queue, threads);
  } else {
    drain(&queue);
  }
}

}  // namespace relight
