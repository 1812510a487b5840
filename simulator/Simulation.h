// The engine's face to the Python module. It is apart from that, which must run on any CPU.
#pragma once

#include <Python.h>

namespace sim {

/// load(description) -> program
PyObject *load(PyObject *module, PyObject *description);
/// run(description, programs, earlier, host, tries_delays) -> (fault, report, ended)
PyObject *run(PyObject *module, PyObject *arguments);

} // namespace sim
