"""Writes language/_core/ods.py, the tracer's list of ops and enums. The build runs it.

python generate_ods.py RECORDS OUTPUT

RECORDS is what `llvm-tblgen --dump-json` makes of Traced.td.
"""

import json
import keyword
import os
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

HEAD = '''"""The ops that the tracer can emit, and the cases of their enums.

python/native/generate_ods.py generates this from the .td files. Edit those.
"""

from tilewright.language._core.ir import define
'''


class Records:
    def __init__(self, path: str) -> None:
        self._all = json.loads(Path(path).read_text())

    def of_class(self, name: str) -> list[Any]:
        return [self._all[record] for record in self._all["!instanceof"][name]]

    def __getitem__(self, reference: Any) -> Any:
        return self._all[reference["def"]]


def attribute_kinds(records: Records, op: Any) -> dict[str, str]:
    """The op's own attributes, each with its class; or with its type if it is an integer, as an enum is."""
    found = {}
    for reference, name in op["arguments"]["args"]:
        argument = records[reference]
        argument = records[argument["constraint"]] if "constraint" in argument else argument
        if "Attr" in argument["!superclasses"]:
            kind = argument["storageType"].strip().rpartition("::")[2]
            bits = argument["valueType"] and records[argument["valueType"]].get("bitwidth")
            found[name] = f"i{bits}" if bits and kind != "BoolAttr" else kind
    return found


def definition(records: Records, dialect: str, op: Any) -> str:
    name = op["opName"].replace(".", "_")
    is_segmented = any(trait["def"] == "AttrSizedOperandSegments" for trait in op["traits"])
    fields = (
        f"{dialect}.{op['opName']}",
        attribute_kinds(records, op),
        len(op["regions"]["args"]),
        is_segmented,
    )
    return f"    {name}{'_' * keyword.iskeyword(name)} = define{fields!r}"


def main() -> None:
    records, lines = Records(sys.argv[1]), [HEAD]
    for enum in records.of_class("EnumAttrInfo"):
        cases = {records[case]["str"]: records[case]["value"] for case in enum["enumerants"]}
        lines.append(f"{enum['className']} = {cases!r}")
    dialects = defaultdict(list)
    for op in records.of_class("Op"):
        dialect = records[op["opDialect"]]["name"]
        dialects[dialect].append(definition(records, dialect, op))
    for dialect, definitions in dialects.items():
        lines += [f"\n\nclass {dialect}:", *definitions]
    draft = Path(f"{sys.argv[2]}.part")
    draft.write_text("\n".join(lines) + "\n")
    os.replace(draft, sys.argv[2])


if __name__ == "__main__":
    main()
