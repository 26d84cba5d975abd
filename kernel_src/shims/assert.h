// NVRTC has assert built in, but looks at NDEBUG only on the command line.
#ifdef NDEBUG
#undef assert
#define assert(condition) ((void)0)
#endif
