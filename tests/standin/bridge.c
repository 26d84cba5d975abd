// The strict stand-in driver. The bindings find every function through cuGetProcAddress_v2, which answers
// here with the Python functions of model/. The process that loads this is always Python.
#include <stddef.h>
#include <stdint.h>
#include <string.h>

int PyGILState_Ensure(void);
void PyGILState_Release(int state);
int PyRun_SimpleString(const char *code);

// Set by model/__init__.py.
void *(*standin_find)(const char *name, int version);

static const char import_model[] =
    "(lambda os, sys: (sys.path.insert(0, os.fsdecode(bytes.fromhex('" ROOT "'))),"
    " __import__('tests.standin.model'), sys.path.pop(0)))(__import__('os'), __import__('sys'))";

int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *found) {
    if (!standin_find) {
        int state = PyGILState_Ensure();
        PyRun_SimpleString(import_model);
        PyGILState_Release(state);
    }
    if (!standin_find) return 999;  // CUDA_ERROR_UNKNOWN
    // cuda-python 12.9.0 looks this function up through itself, and then uses the answer.
    *function = strcmp(name, "cuGetProcAddress") ? standin_find(name, version) : (void *)cuGetProcAddress_v2;
    if (found) *found = *function == NULL;  // CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND
    return 0;
}

// A real driver also exports every function by name. The back end looks for this one alone.
int cuEventElapsedTime(float *milliseconds, void *start, void *end) {
    int (*function)(float *, void *, void *) = standin_find("cuEventElapsedTime", 2000);
    return function(milliseconds, start, end);
}
