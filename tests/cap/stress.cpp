// Makes random CUDA calls from many threads, in processes that are killed at random. It runs as a capped job,
// and the fake driver counts what they hold.
//
// Usage: cap_stress SEED PROCESSES KILLS
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <random>
#include <thread>
#include <vector>

using Word = std::uint64_t;

// NOLINTBEGIN(readability-identifier-naming): CUDA's names
extern "C" {
int cuInit(unsigned);
int cuDeviceGetCount(int*);
int cuDevicePrimaryCtxRetain(Word*, int);
int cuCtxSetCurrent(Word);
int cuCtxCreate_v2(Word*, unsigned, int);
int cuCtxDestroy_v2(Word);
int cuCtxSynchronize();
int cuMemGetInfo_v2(size_t*, size_t*);
int cuMemAlloc_v2(Word*, size_t);
int cuMemAllocManaged(Word*, size_t, unsigned);
int cuMemAllocPitch_v2(Word*, size_t*, size_t, size_t, unsigned);
int cuMemFree_v2(Word);
int cuArray3DCreate_v2(Word*, const Word*);
int cuArrayDestroy(Word);
int cuMemCreate(Word*, size_t, const int*, Word);
int cuMemRelease(Word);
int cuMemAddressReserve(Word*, size_t, size_t, Word, Word);
int cuMemMap(Word, size_t, size_t, Word, Word);
int cuMemUnmap(Word, size_t);
int cuMemAllocAsync_ptsz(Word*, size_t, Word);
int cuMemAllocFromPoolAsync(Word*, size_t, Word, Word);
int cuMemFreeAsync(Word, Word);
int cuMemPoolCreate(Word*, const int*);
int cuMemPoolDestroy(Word);
}
// NOLINTEND(readability-identifier-naming)

namespace {

constexpr size_t kMiB = 1U << 20U;

struct Tally {
  std::atomic<Word> granted, refused;
  std::atomic<bool> is_over;
};
Tally* tally = nullptr;

void must(int code) {
  if (code == 0) return;
  std::fprintf(stderr, "a call returned %d\n", code);
  _exit(1);
}

// An allocation may be refused, and may fail in no other way.
bool got(int code) {
  ++(code == 2 ? tally->refused : tally->granted);
  if (code != 2) must(code);
  return code == 0;
}

class Thread {
 public:
  Thread(Word seed, int device, Word context)
      : random_(seed), on_device_{1, 0, 1, device}, context_(context) {}

  void run() {
    must(cuCtxSetCurrent(context_));
    while (!tally->is_over) {
      if (below(8) < undo_.size()) {
        undo_one();
      } else {
        allocate(below(4) == 0 ? 1 + below(kMiB) : 1 + below(400 * kMiB));
      }
    }
    while (!undo_.empty()) undo_one();
  }

 private:
  size_t below(size_t bound) { return random_() % bound; }

  void undo_one() {
    std::swap(undo_[below(undo_.size())], undo_.back());
    must(undo_.back()());
    undo_.pop_back();
  }

  void free_later(int code, const Word& address) {
    if (!got(code)) return;
    undo_.emplace_back([address, is_async = below(2) == 0] {
      return is_async ? cuMemFreeAsync(address, 0) : cuMemFree_v2(address);
    });
  }

  void allocate(size_t bytes) {
    Word made = 0;
    size_t pitch = 0;
    const size_t kind = below(9);
    if (kind == 0) free_later(cuMemAlloc_v2(&made, bytes), made);
    if (kind == 1) free_later(cuMemAllocManaged(&made, bytes, 1), made);
    if (kind == 2) free_later(cuMemAllocPitch_v2(&made, &pitch, 1000, 1 + bytes / 1000, 4), made);
    if (kind == 3) free_later(cuMemAllocAsync_ptsz(&made, bytes, 0), made);
    if (kind == 4) allocate_from_new_pool(bytes);
    if (kind == 5) allocate_mapped((bytes / (2 * kMiB) + 1) * 2 * kMiB);
    const std::array<Word, 5> floats{256, 1 + bytes / 1024, 0, Word{1} << 32U | 0x20U, 0};
    if (kind == 6 && got(cuArray3DCreate_v2(&made, floats.data())))
      undo_.emplace_back([made] { return cuArrayDestroy(made); });
    if (kind == 7) must(cuCtxSynchronize());
    if (kind == 8 && got(cuCtxCreate_v2(&made, 0, on_device_[3]))) {
      Word left_behind = 0;
      got(cuMemAlloc_v2(&left_behind, bytes));
      must(cuCtxDestroy_v2(made));
    }
  }

  void allocate_from_new_pool(size_t bytes) {
    Word pool = 0;
    Word address = 0;
    must(cuMemPoolCreate(&pool, on_device_.data()));
    free_later(cuMemAllocFromPoolAsync(&address, bytes, pool, 0), address);
    undo_.emplace_back([pool] { return cuMemPoolDestroy(pool); });
  }

  void allocate_mapped(size_t bytes) {
    Word handle = 0;
    if (!got(cuMemCreate(&handle, bytes, on_device_.data(), 0))) return;
    undo_.emplace_back([handle] { return cuMemRelease(handle); });
    for (size_t mappings = below(3); mappings > 0; --mappings) {
      Word address = 0;
      must(cuMemAddressReserve(&address, bytes, 0, 0, 0));
      must(cuMemMap(address, bytes, 0, handle, 0));
      undo_.emplace_back([address, bytes] { return cuMemUnmap(address, bytes); });
    }
  }

  std::mt19937_64 random_;
  std::array<int, 22> on_device_;
  Word context_;
  std::vector<std::function<int()>> undo_;
};

pid_t start_worker(Word seed) {
  const pid_t pid = fork();
  if (pid != 0) return pid;
  int devices = 0;
  must(cuInit(0));
  must(cuDeviceGetCount(&devices));
  std::vector<std::thread> threads;
  threads.reserve(4);
  for (int index = 0; index < 4; ++index) {
    threads.emplace_back([=] {
      Word context = 0;
      while (!got(cuDevicePrimaryCtxRetain(&context, index % devices))) {
        if (tally->is_over) return;
      }
      Thread(seed + index, index % devices, context).run();
    });
  }
  for (std::thread& thread : threads) thread.join();
  _exit(0);
}

}  // namespace

int main(int count, char** words) {
  if (count != 4) return 2;
  std::mt19937_64 random(std::stoull(words[1]));
  tally = static_cast<Tally*>(
      mmap(nullptr, sizeof(Tally), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  std::vector<pid_t> workers(std::stoul(words[2]));
  for (pid_t& worker : workers) worker = start_worker(random());
  int status = 0;
  int failures = 0;
  for (int kills = std::stoi(words[3]); kills > 0 && failures == 0; --kills) {
    // Progress sets the pace, so that a slow machine makes as many calls as a fast one.
    const Word next_kill = tally->granted + tally->refused + random() % 400;
    while (tally->granted + tally->refused < next_kill && waitpid(-1, &status, WNOHANG) == 0) usleep(100);
    failures += WIFEXITED(status) && status != 0 ? 1 : 0;
    pid_t& victim = workers[random() % workers.size()];
    kill(victim, SIGKILL);
    waitpid(victim, &status, 0);
    failures += WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL ? 0 : 1;
    victim = start_worker(random());
  }
  tally->is_over = true;
  while (wait(&status) > 0) failures += status == 0 ? 0 : 1;
  std::printf("%lu %lu\n", tally->granted.load(), tally->refused.load());
  return failures == 0 ? 0 : 1;
}
