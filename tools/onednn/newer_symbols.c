// The four functions that conda-forge's oneDNN takes from a libstdc++ later than that of GCC 8.
// Each is written in terms of functions that every libstdc++ exports. install.py links them in.

void beginCatch(void* exception) __asm__("__cxa_begin_catch");
_Noreturn void terminate(void) __asm__("_ZSt9terminatev");
_Noreturn void throwNewLength(void) __asm__("__cxa_throw_bad_array_new_length");

// A std::exception_ptr is one pointer. These are its copy constructor and its destructor.
void copyPointer(void** to, void** from) __asm__("_ZNSt15__exception_ptr13exception_ptrC1ERKS0_");
void destroyPointer(void** pointer) __asm__("_ZNSt15__exception_ptr13exception_ptrD1Ev");

void callTerminate(void* exception) __asm__("__cxa_call_terminate");
void callTerminate(void* exception) {
  if (exception != 0) beginCatch(exception);
  terminate();
}

void throwBadArrayNewLength(void) __asm__("_ZSt28__throw_bad_array_new_lengthv");
void throwBadArrayNewLength(void) {
  throwNewLength();
}

void addReference(void** pointer) __asm__("_ZNSt15__exception_ptr13exception_ptr9_M_addrefEv");
void addReference(void** pointer) {
  // The copy is never destroyed, so its reference stays.
  void* copy = 0;
  copyPointer(&copy, pointer);
}

void releaseReference(void** pointer) __asm__("_ZNSt15__exception_ptr13exception_ptr10_M_releaseEv");
void releaseReference(void** pointer) {
  destroyPointer(pointer);
}
