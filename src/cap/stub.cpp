// The source of the stand-in libraries that libraries.cmake makes. They serve only to link against.

/// The linker gives this function the names that a stand-in has to define.
extern "C" [[gnu::visibility("default")]] void berth_cap_stub() {}
