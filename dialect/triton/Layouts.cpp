// Reads Triton's layout attributes as the tile dialect's.
#include "dialect/tile/Attributes.h"
#include "dialect/triton/Dialects.h"

#include "mlir/IR/OpImplementation.h"
#include "llvm/ADT/StringSwitch.h"

using namespace mlir;

namespace tilewright::triton {
namespace {

/// The `{name = value, ...}` of one layout. Only the first problem is reported; after it the
/// getters give placeholders and `build` gives null.
class Fields {
public:
  Fields(AsmParser &parser, SMLoc place, StringRef kind, DictionaryAttr values, bool classic)
      : classic(classic), parser(parser), place(place), kind(kind), values(values) {}

  /// Whether the layout was written with the prefix `triton_gpu`.
  const bool classic;

  bool has(StringRef name) const { return values.contains(name); }

  int64_t integer(StringRef name) { return expect(name, integerIn(take(name)), "an integer", "1"); }

  bool flag(StringRef name) {
    auto value = dyn_cast_if_present<BoolAttr>(take(name));
    return has(name) && expect(name, value ? std::optional(value.getValue()) : std::nullopt,
                               "true or false", "false");
  }

  Coordinates list(StringRef name) {
    return expect(name, listIn(take(name)), "a list of integers", "[...]");
  }

  SmallVector<DenseI64ArrayAttr> bases(StringRef name) {
    return expect(name, basesIn(take(name)), "a list of lists of integers", "[[...], ...]");
  }

  Attribute layout(StringRef name) {
    Attribute value = take(name);
    return expect(name, value ? std::optional(value) : std::nullopt, "a layout", "#layout");
  }

  void refuse(const Twine &text) {
    if (!std::exchange(failed, true))
      parser.emitError(place) << "the " << kind << " layout " << text;
  }

  template <typename Layout, typename... Parameters>
  Attribute build(const Parameters &...parameters) {
    checkSingleBlock();
    for (NamedAttribute field : values)
      if (!llvm::is_contained(taken, field.getName().getValue()))
        refuse("has the unknown field '" + field.getName().getValue() +
               "'; remove it, or correct its spelling");
    if (failed)
      return {};
    auto emitError = [&] { return parser.emitError(place); };
    return Layout::getChecked(tile::ErrorEmitter(emitError), parser.getContext(),
                              viewOf(parameters)...);
  }

private:
  template <typename T>
  static T viewOf(const T &value) {
    return value;
  }
  template <typename T, unsigned N>
  static ArrayRef<T> viewOf(const SmallVector<T, N> &values) {
    return values;
  }

  static std::optional<int64_t> integerIn(Attribute value) {
    auto integer = dyn_cast_if_present<IntegerAttr>(value);
    if (!integer || isa<BoolAttr>(value) || integer.getType().isInteger(0))
      return std::nullopt;
    return integer.getValue().trySExtValue();
  }

  static std::optional<Coordinates> listIn(Attribute value) {
    auto array = dyn_cast_if_present<ArrayAttr>(value);
    if (!array || !llvm::all_of(array, [](Attribute item) { return integerIn(item).has_value(); }))
      return std::nullopt;
    return llvm::map_to_vector<5>(array, [](Attribute item) { return integerIn(item).value(); });
  }

  static std::optional<SmallVector<DenseI64ArrayAttr>> basesIn(Attribute value) {
    auto array = dyn_cast_if_present<ArrayAttr>(value);
    if (!array || !llvm::all_of(array, [](Attribute item) { return listIn(item).has_value(); }))
      return std::nullopt;
    return llvm::map_to_vector(array, [](Attribute item) {
      return DenseI64ArrayAttr::get(item.getContext(), listIn(item).value());
    });
  }

  Attribute take(StringRef name) {
    taken.push_back(name);
    return values.get(name);
  }

  template <typename T>
  T expect(StringRef name, std::optional<T> value, StringRef what, StringRef example) {
    if (value)
      return *value;
    if (has(name))
      refuse(llvm::formatv("has {0} = {1}; make it {2}", name, values.get(name), what).str());
    else
      refuse("lacks the field '" + name + "'; add '" + name + " = " + example + "'");
    return T();
  }

  /// Each release has its own fields for spreading a tile over the blocks of a cluster.
  void checkSingleBlock() {
    auto refuseCluster = [&](StringRef name) {
      refuse(
          llvm::formatv("spreads a tile over several blocks ({0} = {1}), which Tilewright does "
                        "not do; compile the kernel with num_ctas=1, or give Tilewright its TTIR",
                        name, values.get(name))
              .str());
    };
    for (StringRef name : {"CTAsPerCGA", "CTASplitNum"})
      if (has(name) && llvm::any_of(list(name), [](int64_t blocks) { return blocks != 1; }))
        refuseCluster(name);
    for (StringRef name : {"CGALayout", "CTALayout", "block"})
      if (has(name) && !bases(name).empty())
        refuseCluster(name);
    if (has("CTAOrder"))
      list("CTAOrder");
  }

  AsmParser &parser;
  SMLoc place;
  StringRef kind;
  DictionaryAttr values;
  SmallVector<StringRef> taken;
  bool failed = false;
};

Attribute readBlocked(Fields &fields) {
  Coordinates registers = fields.list("sizePerThread"), lanes = fields.list("threadsPerWarp"),
              warps = fields.list("warpsPerCTA"), order = fields.list("order");
  return fields.build<tile::BlockedAttr>(registers, lanes, warps, order);
}

Attribute readMma(Fields &fields) {
  int64_t version = fields.integer(fields.has("version") ? "version" : "versionMajor");
  if (fields.has("versionMinor"))
    fields.integer("versionMinor");
  Coordinates warps = fields.list("warpsPerCTA");
  Coordinates instruction = warps.size() == 3 ? Coordinates{1, 16, 8} : Coordinates{16, 8};
  // Our version 2 has one instruction. Triton's may leave out the batch of 1, or have 8 rows for
  // f64.
  const Coordinates same[] = {{16, 8}, {1, 16, 8}, {8, 8}, {1, 8, 8}};
  if (fields.has("instrShape") || version == 3)
    if (Coordinates given = fields.list("instrShape");
        version != 2 || !llvm::is_contained(same, given))
      instruction = given;
  return fields.build<tile::MmaAttr>(version, warps, instruction);
}

Attribute readSlice(Fields &fields) {
  int64_t dim = fields.integer("dim");
  return fields.build<tile::SliceAttr>(dim, fields.layout("parent"));
}

Attribute readDotOperand(Fields &fields) {
  int64_t operand = fields.integer("opIdx"), kWidth = 0;
  Attribute parent = fields.layout("parent");
  bool ofMma = isa_and_present<tile::MmaAttr>(parent);
  if (fields.has("kWidth") || (ofMma && !fields.classic))
    kWidth = fields.integer("kWidth");
  else if (ofMma) // In 2022 it followed from the element type. This is that of 16 bits.
    kWidth = 2;
  return fields.build<tile::DotOperandAttr>(operand, parent, kWidth);
}

Attribute readLinear(Fields &fields) {
  SmallVector<DenseI64ArrayAttr> registers = fields.bases("register"), lanes = fields.bases("lane"),
                                 warps = fields.bases("warp");
  return fields.build<tile::LinearAttr>(registers, lanes, warps);
}

Attribute readSwizzled(Fields &fields) {
  int64_t vec = fields.integer("vec"), perPhase = fields.integer("perPhase"),
          maxPhase = fields.integer("maxPhase");
  Coordinates order = fields.list("order");
  if (fields.flag("hasLeadingOffset"))
    fields.refuse("has hasLeadingOffset = true, which Tilewright does not read; write it as "
                  "#ttg.nvmma_shared");
  return fields.build<tile::SwizzledAttr>(vec, perPhase, maxPhase, order);
}

Attribute readMmaShared(Fields &fields) {
  int64_t swizzle = fields.integer("swizzlingByteWidth"), bits = fields.integer("elementBitWidth");
  bool transposed = fields.flag("transposed");
  if (fields.has("rank"))
    fields.integer("rank");
  if (fields.flag("fp4Padded"))
    fields.refuse("has fp4Padded = true, but Tilewright has no fp4 elements; use fp8");
  return fields.build<tile::MmaSharedAttr>(swizzle, bits, transposed);
}

Attribute readSharedLinear(Fields &fields) {
  return fields.build<tile::SharedLinearAttr>(fields.bases("offset"));
}

/// The bases of a padded layout that is given by its order and its shape.
SmallVector<Coordinates> basesInOrder(Fields &fields) {
  Coordinates order = fields.list("order"), shape = fields.list("shape");
  SmallVector<Coordinates> bases;
  if (llvm::errorToBool(checkOrder(order, shape.size())) ||
      llvm::errorToBool(Shape::check(shape))) {
    fields.refuse("needs a tile's shape, and an order that lists each of its dimensions once");
    return bases;
  }
  for (int64_t dim : order)
    for (int64_t step = 1; step < shape[dim]; step *= 2)
      bases.emplace_back(shape.size())[dim] = step;
  return bases;
}

/// `[interval:+padding, ...] {fields}`. Padding adds the number of an interval, times the padding,
/// to an address. The swizzle takes the XOR of the two instead, within the first interval.
Attribute parsePadded(AsmParser &parser, StringRef kind, SMLoc place) {
  SmallVector<std::pair<int64_t, int64_t>> pairs;
  auto parsePair = [&] {
    auto &[interval, padding] = pairs.emplace_back();
    return failure(parser.parseInteger(interval) || parser.parseColon() || parser.parsePlus() ||
                   parser.parseInteger(padding));
  };
  DictionaryAttr values;
  if (parser.parseLess() ||
      parser.parseCommaSeparatedList(AsmParser::Delimiter::Square,
                                     [&]() -> ParseResult { return parsePair(); }) ||
      parser.parseAttribute(values) || parser.parseGreater())
    return {};
  Fields fields(parser, place, kind, values, /*classic=*/false);
  Builder &builder = parser.getBuilder();
  auto marked = [&](Attribute layout) -> Attribute {
    return layout ? builder.getDictionaryAttr(builder.getNamedAttr(kPadded, layout)) : nullptr;
  };
  if (!fields.has("offset") && !fields.has("shape")) // Triton 3.5 has only an order.
    return marked(
        fields.build<tile::SwizzledAttr>(int64_t(1), int64_t(1), int64_t(1), fields.list("order")));
  SmallVector<Coordinates> bases =
      fields.has("shape") ? basesInOrder(fields)
                          : llvm::map_to_vector(fields.bases("offset"), [](ArrayRef<int64_t> each) {
                              return Coordinates(each);
                            });
  if (!pairs.empty()) {
    auto [interval, padding] = *llvm::min_element(pairs);
    for (size_t first = trailingZeros(interval), from = first, to = trailingZeros(padding);
         from < bases.size() && to < first; ++from, ++to)
      for (auto [own, other] : llvm::zip(bases[from], bases[to]))
        own ^= other;
  }
  return marked(fields.build<tile::SharedLinearAttr>(llvm::map_to_vector(
      bases, [&](const Coordinates &basis) { return builder.getDenseI64ArrayAttr(basis); })));
}

} // namespace

Attribute parseLayout(AsmParser &parser, StringRef kind, SMLoc place, bool classic) {
  if (kind == "padded_shared")
    return parsePadded(parser, kind, place);
  auto *read = llvm::StringSwitch<Attribute (*)(Fields &)>(kind)
                   .Case("blocked", readBlocked)
                   .Cases("nvidia_mma", "mma", readMma)
                   .Case("slice", readSlice)
                   .Case("dot_op", readDotOperand)
                   .Cases("linear", "generic_linear", readLinear)
                   .Cases("swizzled_shared", "shared", readSwizzled)
                   .Case("nvmma_shared", readMmaShared)
                   .Case("shared_linear", readSharedLinear)
                   .Default(nullptr);
  if (!read) {
    parser.emitError(place)
        << "'" << kind
        << "' is not a layout that Tilewright imports; use blocked, nvidia_mma, "
           "slice, dot_op, linear, swizzled_shared, nvmma_shared, padded_shared or "
           "shared_linear";
    return {};
  }
  DictionaryAttr values;
  if (parser.parseLess() || parser.parseAttribute(values))
    return {};
  int64_t alignment = 0; // We derive a buffer's alignment from its swizzle.
  if (read == readSharedLinear && succeeded(parser.parseOptionalComma()) &&
      (parser.parseKeyword("alignment") || parser.parseEqual() || parser.parseInteger(alignment)))
    return {};
  if (parser.parseGreater())
    return {};
  Fields fields(parser, place, kind, values, classic);
  return read(fields);
}

} // namespace tilewright::triton
