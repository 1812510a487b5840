#ifndef TILEWRIGHT_HOPPER_TYPES_TD
#define TILEWRIGHT_HOPPER_TYPES_TD

include "dialect/hopper/Base.td"

def Hopper_Descriptor : TypeDef<Hopper_Dialect, "Descriptor"> {
  let mnemonic = "descriptor";
  let summary = "a tensor in global memory, described for TMA";
  let description = [{
    The tensor has `rank` dimensions, and tiles of its last ones move to or from
    buffers like `tile`. The box and the swizzle follow from that buffer's layout.
    A kernel argument of this type takes an array at launch. With the argument
    attribute `hopper.extents`, the array also fills the arguments that follow:
    `rank` extents, then `rank` strides in elements.

    `signed` makes reductions treat integers so. With `nan`, elements outside the
    tensor load as NaN instead of zero.

        !hopper.descriptor<!tile.shared<128x64xf16, #layout>, rank = 3>
        !hopper.descriptor<!tile.shared<64xi32, #layout>, rank = 1, signed>
  }];
  let parameters = (ins "::tilewright::tile::SharedType":$tile, "int64_t":$rank, "bool":$isSigned,
                        "bool":$fillsNan);
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    static constexpr ::llvm::StringLiteral kExtents = "hopper.extents";
  }];
}

def Hopper_NamedBarrier : TypeDef<Hopper_Dialect, "NamedBarrier"> {
  let mnemonic = "named_barrier";
  let summary = "a named barrier";
}

def Hopper_Turns : TypeDef<Hopper_Dialect, "Turns"> {
  let mnemonic = "turns";
  let summary = "a ring of warpgroups that take turns";
}

def Hopper_TeamBarrier : TypeDef<Hopper_Dialect, "TeamBarrier"> {
  let mnemonic = "team_barrier";
  let summary = "an open barrier over a team of GPUs, at one epoch";
  let description = [{
    It joins one group on each of `ranks` GPUs. The group is the whole `scope` (a
    block or a role), or each `warp` or each `thread` that reaches the ops.

    `unicast` writes the next epoch to this rank's inbox at every peer, and the
    lanes of the group's first warp share the inboxes. `multimem` adds 1 at all
    ranks with one multicast reduction, and waits for the count to rise by
    `ranks`. `fabric` and `fabric_multimem` do the same through logical endpoints,
    from one thread, and need sm_100a. Each transport has its own epoch.

        !hopper.team_barrier<8, scope, unicast>
  }];
  let parameters = (ins "int64_t":$ranks, "::tilewright::hopper::TeamGroup":$group,
                        "::tilewright::hopper::Transport":$transport);
  let assemblyFormat = "`<` $ranks `,` $group `,` $transport `>`";
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    /// The shared memory that one group needs to send through the fabric.
    static constexpr int64_t kScratchBytes = 32;

    bool isFabric() const {
      return getTransport() == Transport::Fabric || getTransport() == Transport::FabricMultimem;
    }
    bool isMulticast() const {
      return getTransport() == Transport::Multimem || getTransport() == Transport::FabricMultimem;
    }
  }];
}

def Hopper_Barriers : Type<CPred<"::tilewright::hopper::isBarriersType($_self)">,
                           "mbarriers: one whole, one-dimensional buffer of i64",
                           "::tilewright::tile::SharedType">;

def Hopper_Pointer : Type<CPred<"::llvm::isa<::mlir::LLVM::LLVMPointerType>($_self)">, "a pointer">,
                     BuildableType<"::mlir::LLVM::LLVMPointerType::get($_builder.getContext())">;

#endif
