// What a compiled module and the simulated driver know of each other.
#pragma once

namespace irc_sim {

struct Index {
  unsigned x, y, z;
};

using Word = unsigned long long;

// Where one lane keeps each operand of an instruction, in the order of its text.
struct Operands {
  void* const* each;
  unsigned count;
};

// The thread that is running, and what it can ask of the others. A `site` is a place in the source.
struct Machine {
  Index thread, block, threads, blocks;
  unsigned lane;
  unsigned char* dynamic_shared;
  void (*barrier)(int site);
  // Waits for the lanes in `mask`, and gives the value that lane `source` brought.
  Word (*exchange)(unsigned mask, Word value, unsigned source);
  // Waits for the lanes in `mask`, and gives the mask of those for which `holds` is true.
  unsigned (*vote)(unsigned mask, bool holds);
  // Waits for the whole warp, which then runs one instruction of the tensor cores.
  void (*tensor_cores)(const char* opcode, Operands operands);
  unsigned (*active_mask)(int site);
  // Copies `size` bytes to shared memory, of which those after the first `read` are zeros.
  void (*start_copy)(unsigned to, const void* from, unsigned size, unsigned read);
  void (*commit_copies)();
  void (*wait_for_copies)(unsigned groups_left);
  unsigned (*shared_address)(const void* pointer);
  void (*fail)(const char* why);
};

// A module exports an array of these as `irc_kernels`, which ends with one that has no name.
struct Kernel {
  const char* name;
  void (*run)(Machine* machine, void** arguments);
  unsigned parameters, max_threads;
  unsigned char *shared_start, *shared_end;
};

}  // namespace irc_sim
