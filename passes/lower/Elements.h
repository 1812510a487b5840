// A thread's share of a tile, while it is being lowered.
#ifndef TILEWRIGHT_PASSES_LOWER_ELEMENTS_H
#define TILEWRIGHT_PASSES_LOWER_ELEMENTS_H

#include "passes/lower/Emitter.h"

namespace tilewright::lower {

/// One element in a thread. It takes one of three forms, so that no instruction is spent on
/// unpacking or on index arithmetic until something needs the plain value.
struct Element {
  /// Plain: the value, of `registerType`.
  Value value;
  /// Packed, if not negative: `value` is an i32, and the element starts at this byte of it. An i1
  /// is a byte that holds 0 or 1.
  int byte = -1;
  /// Symbolic, for integers and pointers: the element is `value` plus this (in bytes, for a
  /// pointer). The elements of an index tile share one value and differ only here.
  int64_t offset = 0;

  bool isPacked() const { return byte >= 0; }
};

/// By register of `tile::layoutOf(type)`. A scalar is one element.
using Elements = SmallVector<Element, 1>;

/// The type of the plain value of an element of `type`, a scalar or a tile. fp8 becomes i8, and a
/// pointer gets the global address space.
Type registerType(Type type);

Elements plainElements(ValueRange values);

/// The plain value of an element of `type`.
Value valueOf(Emitter &b, Element element, Type type);

/// One byte of an i32. A null word stands for a byte whose value does not matter.
struct Byte {
  Value word;
  unsigned index = 0;
};

/// The bytes of the elements, in order, least significant first.
SmallVector<Byte> bytesOf(Emitter &b, ArrayRef<Element> elements, Type type);
Elements elementsOf(Emitter &b, ArrayRef<Byte> bytes, Type type);

/// An i32 that starts with these 1 to 4 bytes. It is free if they already lie so.
Value gatherBytes(Emitter &b, ArrayRef<Byte> bytes);

/// The elements packed into i32 words, as they would lie in memory, and back.
SmallVector<Value> wordsOf(Emitter &b, ArrayRef<Element> elements, Type type);
Elements elementsOfWords(Emitter &b, ValueRange words, Type type, size_t count);

} // namespace tilewright::lower

#endif
