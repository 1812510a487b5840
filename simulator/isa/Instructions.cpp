#include "isa/Instructions.h"

#include "isa/Pure.h"

namespace sim {

Program loadProgram(const Value &description) {
  static const Builders builders = [] {
    Builders all;
    for (auto add : {addAccesses, addControl, addSynchronisation, addCopies, addFabric,
                     addTensorMaps, addMatrices, addWarpExchanges})
      add(all);
    return all;
  }();

  Program program;
  Reader reader(description);
  for (bool isWide : reader.numbers<bool>()) {
    int low = program.planes++, high = isWide ? program.planes++ : RegisterPlanes::kZeros;
    program.registers.push_back({low, high, isWide ? high : RegisterPlanes::kSink});
  }
  std::vector<std::shared_ptr<const Form>> forms;
  for (const Value &form : reader.next().items)
    forms.push_back(std::make_shared<Form>(form));
  const Value &ops = reader.next();
  program.ops.resize(ops.items.size());
  for (size_t pc = 0; pc < ops.items.size(); ++pc) {
    Reader fields(ops.items[pc]);
    Op &op = program.ops[pc];
    op.pc = int(pc);
    for (int *field : {&op.guard, &op.gathers, &op.members})
      *field = int(fields.number());
    i64 flags = fields.number();
    for (bool *flag : {&op.isNegated, &op.isTarget, &op.isPure, &op.isMov, &op.isRenaming,
                       &op.isWgmma, &op.usesMbarrier}) {
      *flag = flags & 1;
      flags >>= 1;
    }
    program.hasMbarriers |= op.usesMbarrier;
    op.reads = fields.numbers();
    op.writes = fields.numbers();
    Reader operands(fields.next());
    const std::string &name = operands.text();
    op.run = name == "pure" ? buildPure(program, forms.at(operands.number()), operands)
                            : builders.at(name)(operands);
  }
  return program;
}

} // namespace sim
