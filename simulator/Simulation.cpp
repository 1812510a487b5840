#include "Simulation.h"

#include "isa/Instructions.h"

namespace sim {
namespace {

/// Python's exception is set.
struct PythonError {};

struct DropReference {
  void operator()(PyObject *object) const { Py_DecRef(object); }
};
using Object = std::unique_ptr<PyObject, DropReference>;

Object checked(PyObject *object) {
  if (!object)
    throw PythonError();
  return Object(object);
}

Object toPython(const Value &value) {
  auto size = Py_ssize_t(value.text.size());
  switch (value.kind) {
  case Value::None:
    return checked(Py_BuildValue(""));
  case Value::Integer:
    return checked(PyLong_FromLongLong(value.number));
  case Value::Text:
    return checked(PyUnicode_FromStringAndSize(value.text.data(), size));
  case Value::Bytes:
    return checked(PyBytes_FromStringAndSize(value.text.data(), size));
  case Value::Bits:
    return checked(PyLong_FromString(value.text.c_str(), nullptr, 16));
  default:
    Object tuple = checked(PyTuple_New(Py_ssize_t(value.items.size())));
    for (size_t i = 0; i < value.items.size(); ++i)
      PyTuple_SetItem(tuple.get(), Py_ssize_t(i), toPython(value.items[i]).release());
    return tuple;
  }
}

/// Integers keep their low 64 bits.
void fromPython(PyObject *object, Value &value) {
  Py_ssize_t size = 0;
  if (PyLong_Check(object)) {
    value.kind = Value::Integer;
    value.number = i64(PyLong_AsUnsignedLongLongMask(object));
  } else if (bool isTuple = PyTuple_Check(object); isTuple || PyList_Check(object)) {
    value.kind = Value::List;
    value.items.resize(isTuple ? PyTuple_Size(object) : PyList_Size(object));
    for (Value &item : value.items)
      fromPython((isTuple ? PyTuple_GetItem : PyList_GetItem)(object, size++), item);
  } else if (PyUnicode_Check(object)) {
    const char *text = PyUnicode_AsUTF8AndSize(object, &size);
    if (!text)
      throw PythonError();
    value.kind = Value::Text;
    value.text.assign(text, size);
  } else if (object != Py_None) {
    char *bytes = nullptr;
    if (PyBytes_AsStringAndSize(object, &bytes, &size))
      throw PythonError();
    value = Value::bytes(bytes, size);
  }
}

Value fromPython(PyObject *object) {
  Value value;
  fromPython(object, value);
  return value;
}

/// Lets other Python threads run for as long as it lives, except while it calls the host.
class PythonHost final : public Host {
public:
  explicit PythonHost(PyObject *host) : host(host), state(PyEval_SaveThread()) {}
  ~PythonHost() { PyEval_RestoreThread(state); }

  Value call(const char *method, const Value &arguments) override {
    struct Lock {
      PyThreadState *&state;
      ~Lock() { state = PyEval_SaveThread(); }
    } lock{state};
    PyEval_RestoreThread(state);
    if (PyErr_CheckSignals())
      throw PythonError();
    Object function = checked(PyObject_GetAttrString(host, method));
    return fromPython(
        checked(PyObject_CallObject(function.get(), toPython(arguments).get())).get());
  }

private:
  PyObject *host;
  PyThreadState *state;
};

template <class T>
Object toCapsule(std::unique_ptr<T> owned, const char *name) {
  Object capsule = checked(PyCapsule_New(owned.get(), name, [](PyObject *self) {
    delete static_cast<T *>(PyCapsule_GetPointer(self, PyCapsule_GetName(self)));
  }));
  (void)owned.release();
  return capsule;
}

template <class T>
std::vector<T *> fromCapsules(PyObject *tuple, const char *name) {
  std::vector<T *> all;
  for (Py_ssize_t i = 0; i < PyTuple_Size(tuple); ++i)
    if (!all.emplace_back(static_cast<T *>(PyCapsule_GetPointer(PyTuple_GetItem(tuple, i), name))))
      throw PythonError();
  return all;
}

template <class Work>
PyObject *catchingAll(Work work) {
  try {
    return work().release();
  } catch (const PythonError &) {
  } catch (const std::bad_alloc &) {
    PyErr_NoMemory();
  } catch (const std::exception &error) {
    PyErr_Format(PyExc_SystemError, "a fault of the simulator's own: %s", error.what());
  }
  return nullptr;
}

/// Runs the schedules that the ended `machine` has doubts about, from the memory that it began
/// with. Returns the first fault and its doubt, or None with memory as the machine left it.
template <class MakeMachine>
Value tryDelays(Machine &machine, MakeMachine makeMachine) {
  int trialsLeft = 4;
  for (const Doubt &doubt : machine.ledger.doubts) {
    if (!doubt.delay)
      continue;
    if (!trialsLeft--)
      break;
    machine.exchangeMemory();
    std::unique_ptr<Machine> trial = makeMachine(doubt.delay);
    try {
      trial->run();
    } catch (const Fault &fault) {
      const Delay &delay = *doubt.delay;
      return list(fault.toValue(), list(delay.launch, delay.cluster, delay.warp, delay.op));
    }
    trial->exchangeMemory();
    machine.exchangeMemory();
  }
  return {};
}

} // namespace

PyObject *load(PyObject *, PyObject *description) {
  return catchingAll([&] {
    FloatMode mode;
    return toCapsule(std::make_unique<Program>(loadProgram(fromPython(description))), "program");
  });
}

PyObject *run(PyObject *, PyObject *arguments) {
  PyObject *given, *programTuple, *earlierTuple, *hostObject;
  int triesDelays;
  if (!PyArg_ParseTuple(arguments, "OO!O!Op", &given, &PyTuple_Type, &programTuple, &PyTuple_Type,
                        &earlierTuple, &hostObject, &triesDelays))
    return nullptr;
  return catchingAll([&] {
    Value description = fromPython(given), fault, report;
    auto loaded = fromCapsules<Program>(programTuple, "program");
    auto earlier = fromCapsules<Machine>(earlierTuple, "machine");
    std::unique_ptr<Machine> machine;
    {
      FloatMode mode;
      PythonHost host(hostObject);
      auto makeMachine = [&](std::optional<Delay> delay) {
        return std::make_unique<Machine>(host, description,
                                         std::vector<const Program *>(loaded.begin(), loaded.end()),
                                         earlier, delay);
      };
      machine = makeMachine({});
      try {
        machine->run();
        report = machine->report();
        if (triesDelays)
          fault = tryDelays(*machine, makeMachine);
      } catch (const Fault &found) {
        fault = list(found.toValue(), Value());
      }
      machine->shrink();
    }
    return checked(PyTuple_Pack(3, toPython(fault).get(), toPython(report).get(),
                                toCapsule(std::move(machine), "machine").get()));
  });
}

} // namespace sim
