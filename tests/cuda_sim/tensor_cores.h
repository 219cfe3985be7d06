// Plays PTX's `wmma`, `mma` and `ldmatrix` for one warp.
#pragma once

#include <array>

#include "interface.h"

namespace irc_sim {

constexpr unsigned kWarp = 32;

// Gives the memory that a shared address stands for, and fails unless it has this many bytes.
using Resolve = unsigned char* (*)(unsigned address, unsigned size);

// Runs `opcode` on the operands that each lane brought. Gives why it cannot, or null.
const char* play(const char* opcode, const std::array<Operands, kWarp>& lanes, Resolve shared);

}  // namespace irc_sim
