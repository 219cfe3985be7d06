// Each thread runs on a fiber until it ends or has to wait, so nothing is in step that the kernel does not put
// in step. Odd blocks run their threads backwards, so a missing barrier shows whichever way the data flows.

#include "threads.h"

#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "tensor_cores.h"

namespace irc_sim {
namespace {

constexpr size_t kStackBytes = 1 << 20;
// As the source of an exchange, it asks for one bit from every lane.
constexpr unsigned kEveryLane = kWarp;

struct Fiber {
  jmp_buf place;
};

struct Copy {
  unsigned char* to;
  const void* from;
  unsigned size, read, group;
};

enum class State { kReady, kAtBarrier, kAtExchange, kAtActiveMask, kAtTensorCores, kEnded };

struct Thread {
  State state = State::kReady;
  Fiber* fiber = nullptr;
  int site = 0;
  unsigned mask = 0, source = 0, groups = 0;
  Word brought = 0, answer = 0;
  std::vector<Copy> copies;
  const char* opcode = nullptr;
  Operands operands = {};
};

Machine machine;
Fiber scheduler;
std::vector<Fiber*> idle;
std::vector<Thread> block;
Thread* current;
const Kernel* kernel;
void** arguments;
const Guarded* dynamic_shared;
const char* failure;

// swapcontext would make a system call each time.
[[gnu::noinline]] void jump(Fiber& from, Fiber& to) {
  if (!_setjmp(from.place)) _longjmp(to.place, 1);
}

void fail(const char* why) {
  failure = why;
  _longjmp(scheduler.place, 1);
}

Word wait(State state) {
  current->state = state;
  jump(*current->fiber, scheduler);
  return current->answer;
}

void work() {
  for (;;) {
    kernel->run(&machine, arguments);
    idle.push_back(current->fiber);
    wait(State::kEnded);
  }
}

[[gnu::noinline]] void start_fiber() {
  void* stack = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (stack == MAP_FAILED || mprotect(stack, getpagesize(), PROT_NONE)) abort();
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stack, 0, kStackBytes};
  makecontext(&context, work, 0);
  current->fiber = new Fiber;
  if (!_setjmp(scheduler.place)) setcontext(&context);
}

void resume(unsigned number) {
  Index size = machine.threads;
  machine.thread = {number % size.x, number / size.x % size.y, number / size.x / size.y};
  machine.lane = number % kWarp;
  current = &block[number];
  if (!current->fiber) {
    if (idle.empty()) return start_fiber();
    current->fiber = idle.back();
    idle.pop_back();
  }
  jump(scheduler, *current->fiber);
}

void barrier(int site) {
  current->site = site;
  wait(State::kAtBarrier);
}

Word exchange(unsigned mask, Word value, unsigned source) {
  if (!(mask >> machine.lane & 1)) fail("a thread is not in the mask of its own shuffle");
  current->mask = mask;
  current->brought = value;
  current->source = source;
  return wait(State::kAtExchange);
}

unsigned vote(unsigned mask, bool holds) { return exchange(mask, holds, kEveryLane); }

unsigned active_mask(int site) {
  current->site = site;
  return wait(State::kAtActiveMask);
}

// Shared addresses count through the static arrays, and from here through the dynamic memory.
constexpr unsigned kDynamicStart = 1 << 24;
// The address of what is not shared memory. Only using it is an error, since `ldmatrix` ignores those of some lanes.
constexpr unsigned kNowhere = 1u << 31;

unsigned shared_address(const void* pointer) {
  auto from = [=](const void* start) { return uintptr_t(pointer) - uintptr_t(start); };
  if (from(dynamic_shared->bytes) < dynamic_shared->size) return kDynamicStart + from(dynamic_shared->bytes);
  bool is_static = from(kernel->shared_start) < size_t(kernel->shared_end - kernel->shared_start);
  return is_static ? from(kernel->shared_start) : kNowhere;
}

unsigned char* shared_memory(unsigned address, unsigned size) {
  bool is_static = address < kDynamicStart;
  size_t offset = address - (is_static ? 0 : kDynamicStart);
  if (offset + size > (is_static ? size_t(kernel->shared_end - kernel->shared_start) : dynamic_shared->size)) {
    fail("this is not shared memory");
  }
  return (is_static ? kernel->shared_start : dynamic_shared->bytes) + offset;
}

// The last lane to arrive runs the instruction for them all, on its own fiber, where a fault can be caught.
void tensor_cores(const char* opcode, Operands operands) {
  current->opcode = opcode;
  current->operands = operands;
  Thread *lanes = current - machine.lane, *end = std::min(lanes + kWarp, block.data() + block.size());
  auto is_here = [=](const Thread& lane) { return lane.state == State::kAtTensorCores && lane.opcode == opcode; };
  if (std::count_if(lanes, end, is_here) < kWarp - 1) return void(wait(State::kAtTensorCores));
  std::array<Operands, kWarp> all;
  for (unsigned lane = 0; lane < kWarp; ++lane) {
    all[lane] = lanes[lane].operands;
    lanes[lane].state = State::kReady;
  }
  if (const char* why = play(opcode, all, shared_memory)) fail(why);
}

void start_copy(unsigned address, const void* from, unsigned size, unsigned read) {
  unsigned char* to = shared_memory(address, size);
  if ((uintptr_t(to) | (read ? uintptr_t(from) : 0)) % size) fail("cp.async has a misaligned address");
  current->copies.push_back({to, from, size, read, current->groups});
}

void commit_copies() { ++current->groups; }

// A copy lands as late as it may, so a missing wait shows.
void wait_for_copies(unsigned groups_left) {
  auto& copies = current->copies;
  auto copy = copies.begin();
  for (; copy != copies.end() && copy->group + groups_left < current->groups; ++copy) {
    memset(copy->to, 0, copy->size);
    if (copy->read) memcpy(copy->to, copy->from, copy->read);
  }
  copies.erase(copies.begin(), copy);
}

// Wakes the lanes of a warp that can go on, and says whether there are any.
bool release_warp(Thread* lanes, unsigned count) {
  auto those = [=](auto test) {
    unsigned mask = 0;
    for (unsigned lane = 0; lane < count; ++lane) mask |= unsigned(test(lanes[lane])) << lane;
    return mask;
  };
  auto release = [=](unsigned mask, auto answer) {
    for (unsigned lane = 0; lane < count; ++lane) {
      if (!(mask >> lane & 1)) continue;
      lanes[lane].answer = answer(lanes[lane]);
      lanes[lane].state = State::kReady;
    }
    return mask != 0;
  };
  unsigned alive = those([](Thread& lane) { return lane.state != State::kEnded; });
  int site = INT_MAX;
  for (Thread* first = lanes; first < lanes + count; ++first) {
    if (first->state == State::kAtActiveMask) site = std::min(site, first->site);
    if (first->state != State::kAtExchange) continue;
    unsigned met = those([=](Thread& lane) { return lane.state == State::kAtExchange && lane.mask == first->mask; });
    if (met != (first->mask & alive)) continue;
    Word votes = met & those([](Thread& lane) { return lane.brought != 0; });
    return release(met, [=](Thread& lane) {
      return lane.source == kEveryLane ? votes : met >> lane.source & 1 ? lanes[lane.source].brought : ~Word(0);
    });
  }
  // The lanes that are furthest behind go first, as if the others waited to rejoin them.
  unsigned active = those([=](Thread& lane) { return lane.state == State::kAtActiveMask && lane.site == site; });
  return release(active, [=](Thread&) { return active; });
}

// Wakes the threads that can go on, and says whether there are any.
bool release() {
  // A lane that ran an instruction of the tensor cores has woken the rest of its warp.
  if (std::any_of(block.begin(), block.end(), [](Thread& thread) { return thread.state == State::kReady; }))
    return true;
  bool any = false;
  for (size_t first = 0; first < block.size(); first += kWarp) {
    any |= release_warp(&block[first], std::min<size_t>(kWarp, block.size() - first));
  }
  if (any) return true;
  const Thread* first = nullptr;
  for (Thread& thread : block) {
    if (thread.state == State::kEnded) continue;
    if (!first) first = &thread;
    if (thread.state != State::kAtBarrier || thread.site != first->site) failure = "threads wait in different places";
    thread.state = State::kReady;
  }
  return first;
}

void run_block(unsigned count, bool is_backwards) {
  std::fill(kernel->shared_start, kernel->shared_end, kUnwritten);
  memset(dynamic_shared->bytes, kUnwritten, dynamic_shared->size);
  block.assign(count, Thread{});
  do {
    for (unsigned turn = 0; turn < count && !failure; ++turn) {
      unsigned number = is_backwards ? count - 1 - turn : turn;
      if (block[number].state == State::kReady) resume(number);
    }
  } while (!failure && release());
}

void on_signal(int signal) {
  fail(signal == SIGSEGV ? "an access is out of bounds" : "a kernel did what C++ leaves undefined");
}

}  // namespace

Guarded::Guarded(size_t size) : size(size) {
  size_t page = getpagesize(), rounded = (size + 15) / 16 * 16, usable = (rounded + page - 1) / page * page;
  mapped_ = usable + 2 * page;
  mapping_ = static_cast<unsigned char*>(mmap(nullptr, mapped_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  if (mapping_ == MAP_FAILED || mprotect(mapping_ + page, usable, PROT_READ | PROT_WRITE)) abort();
  bytes = mapping_ + page + usable - rounded;
  memset(bytes, kUnwritten, size);
}

Guarded::~Guarded() { munmap(mapping_, mapped_); }

const char* launch(const Kernel& launched, Index blocks, Index threads, size_t shared_bytes, void** given) {
  Guarded shared(shared_bytes);
  machine = {{},
             {},
             threads,
             blocks,
             0,
             shared.bytes,
             barrier,
             exchange,
             vote,
             tensor_cores,
             active_mask,
             start_copy,
             commit_copies,
             wait_for_copies,
             shared_address,
             fail};
  kernel = &launched;
  arguments = given;
  dynamic_shared = &shared;
  failure = nullptr;

  constexpr int kSignals[] = {SIGSEGV, SIGILL, SIGTRAP, SIGFPE};
  struct sigaction action = {}, before[std::size(kSignals)];
  action.sa_handler = on_signal;
  action.sa_flags = SA_NODEFER | SA_ONSTACK;
  for (size_t each = 0; each < std::size(kSignals); ++each) sigaction(kSignals[each], &action, &before[each]);
  for (Word number = 0; number < Word(blocks.x) * blocks.y * blocks.z && !failure; ++number) {
    machine.block = {unsigned(number % blocks.x), unsigned(number / blocks.x % blocks.y),
                     unsigned(number / blocks.x / blocks.y)};
    run_block(threads.x * threads.y * threads.z, number % 2);
  }
  for (size_t each = 0; each < std::size(kSignals); ++each) sigaction(kSignals[each], &before[each], nullptr);
  return failure;
}

}  // namespace irc_sim
