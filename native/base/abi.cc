#include "base/abi.h"

#if defined(_WIN32)
#define RELIGHT_VISIBLE __declspec(dllexport)
#else
#define RELIGHT_VISIBLE __attribute__((visibility("default")))
#endif

// The only symbol that a library exports. Writes a JSON object of all the entries, and returns the bytes that it needs.
extern "C" RELIGHT_VISIBLE std::size_t relight_describe(char* buffer, std::size_t capacity) {
  using relight::abi::Entry;
  relight::abi::Writer out{buffer, capacity};
  for (const Entry* entry = Entry::first; entry; entry = entry->next) entry->write(out << (out.size ? "," : "{"));
  return (out << "}").size;
}
