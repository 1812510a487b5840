// What the rules that touch global memory share.
#ifndef TILEWRIGHT_PASSES_LOWER_TILE_GLOBAL_H
#define TILEWRIGHT_PASSES_LOWER_TILE_GLOBAL_H

#include "passes/lower/Lowering.h"

namespace tilewright::lower {

/// The registers of a scalar or tile, in runs that one instruction moves, each in address order.
/// `vector` comes from `AlignmentAnalysis::vectorRegisters`.
SmallVector<SmallVector<unsigned>> registerRuns(Type type, ArrayRef<Bits> vector);

/// The elements of `tile` in the registers of one such run, as they lie in memory.
SmallVector<Value> wordsOfRun(Value tile, ArrayRef<unsigned> run, Lowering &b);

/// The i64 operand of an `.L2::cache_hint`.
Value cachePolicy(Emitter &b, tile::Eviction eviction);

/// "$first", or "{$first, $first+1, ...}" for several.
std::string ptxOperands(unsigned first, unsigned count);

/// The type suffix of a load or store of `bytes` bytes whose data are i32 words: ".v4.b32".
std::string ptxAccessType(unsigned bytes);

/// A load or store of 1 to 16 aligned bytes, which are the low bytes of i32 words.
SmallVector<Value> loadWords(Emitter &b, Value pointer, unsigned bytes, bool isVolatile = false);
void storeWords(Emitter &b, Value pointer, ValueRange words, unsigned bytes);

} // namespace tilewright::lower

#endif
