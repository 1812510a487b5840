// What a function relies on its callers for. Bad input must get a `formatError` or a diagnostic
// first, so a broken precondition is a fault of ours.
#ifndef TILEWRIGHT_DIALECT_LAYOUT_PRECONDITION_H
#define TILEWRIGHT_DIALECT_LAYOUT_PRECONDITION_H

#include <cassert>

/// Aborts the checked build unless the condition holds. The ordinary build does not evaluate it,
/// but unlike `assert` still compiles it.
#ifdef NDEBUG
#define TILEWRIGHT_EXPECTS(...) static_cast<void>(false && (__VA_ARGS__))
#else
#define TILEWRIGHT_EXPECTS(...) assert((__VA_ARGS__))
#endif

#endif
