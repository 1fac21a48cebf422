// The one description of what Python may call. relight/_kernels/native/abi.py builds its ctypes from it.
//
//   RELIGHT_EXPORT(relight_sgd);                    after a function, which is then `library.relight_sgd`
//   RELIGHT_STRUCT(Lines, begin, end);              after a struct, with all its members: `library.Lines(begin=, end=)`
//   RELIGHT_ENUM(Status, int, kDone, kNoMemory);    defines an enum class: `library.Status.NO_MEMORY`
//
// A pointer to such a struct takes only that struct, or an array of them. Other pointers to data take addresses.
#pragma once

#include <cstddef>
#include <cstdio>
#include <cstring>
#include <type_traits>

namespace relight::abi {

// Writes JSON into a buffer, and goes on counting when that is full.
struct Writer {
  char* buffer;
  std::size_t capacity, size = 0;

  __attribute__((noinline)) Writer& operator<<(const char* text) {
    const std::size_t length = std::strlen(text);
    if (size + length <= capacity) std::memcpy(buffer + size, text, length);
    size += length;
    return *this;
  }

  __attribute__((noinline)) Writer& operator<<(std::size_t number) {
    char digits[24];
    std::snprintf(digits, sizeof digits, "%zu", number);
    return *this << digits;
  }
};

// A function, struct or enum. Each adds itself to a list when the library is loaded.
struct Entry {
  static inline __attribute__((visibility("hidden"))) const Entry* first = nullptr;

  explicit Entry(void (*write)(Writer&)) : write(write), next(first) { first = this; }

  void (*const write)(Writer&);
  const Entry* const next;
};

// RELIGHT_STRUCT overloads `abi_name` for its struct.
template <typename T, typename = void>
constexpr bool kIsDescribed = false;
template <typename T>
constexpr bool kIsDescribed<T, std::void_t<decltype(abi_name(static_cast<T*>(nullptr)))>> = true;

template <typename Result, typename... Arguments>
void write_signature(Writer& out, Result (*)(Arguments...));

// A type is a list, whose first item is its kind.
template <typename Qualified>
void write_type(Writer& out) {
  using T = std::remove_cv_t<Qualified>;
  using Target = std::remove_cv_t<std::remove_pointer_t<T>>;
  if constexpr (std::is_enum_v<T>) {
    write_type<std::underlying_type_t<T>>(out);
  } else if constexpr (std::is_void_v<T>) {
    out << R"(["void"])";
  } else if constexpr (std::is_same_v<T, bool>) {
    out << R"(["number","bool"])";
  } else if constexpr (std::is_integral_v<T>) {
    out << R"(["number",")" << (std::is_signed_v<T> ? "int" : "uint") << 8 * sizeof(T) << R"("])";
  } else if constexpr (std::is_same_v<T, float> || std::is_same_v<T, double>) {
    out << R"(["number",")" << (std::is_same_v<T, float> ? "float" : "double") << R"("])";
  } else if constexpr (std::is_array_v<T>) {
    out << R"(["array",)" << std::extent_v<T> << ",";
    write_type<std::remove_extent_t<T>>(out);
    out << "]";
  } else if constexpr (std::is_function_v<Target>) {
    write_signature(out, T{});
  } else if constexpr (kIsDescribed<Target>) {
    out << (std::is_pointer_v<T> ? R"(["pointer",")" : R"(["struct",")") << abi_name(static_cast<Target*>(nullptr))
        << R"("])";
  } else {
    static_assert(std::is_pointer_v<T>, "A struct that Python fills needs RELIGHT_STRUCT.");
    out << R"(["address"])";
  }
}

template <typename Result, typename... Arguments>
void write_signature(Writer& out, Result (*)(Arguments...)) {
  out << R"(["function",)";
  write_type<Result>(out);
  ((out << ",", write_type<Arguments>(out)), ...);
  out << "]";
}

template <typename Function>
void write_function(Writer& out, const char* name, Function* function) {
  out << "\"" << name << R"(":["function",)" << reinterpret_cast<std::size_t>(function) << ",";
  write_signature(out, function);
  out << "]";
}

template <typename T, typename... Members>
void write_struct(Writer& out, const char* name, const char* names, const T& whole, const Members&... members) {
  static_assert(std::is_standard_layout_v<T> && std::is_trivially_copyable_v<T>);
  auto offset = [&](const void* member) { return std::size_t(member) - std::size_t(&whole); };
  out << "\"" << name << R"(":["struct",")" << names << "\"," << sizeof(T) << "," << alignof(T);
  ((out << ",[" << offset(&members) << ",", write_type<Members>(out), out << "]"), ...);
  out << "]";
}

}  // namespace relight::abi

#define RELIGHT_EXPORT(function)                     \
  static const relight::abi::Entry function##_entry( \
      [](relight::abi::Writer& out) { relight::abi::write_function(out, #function, function); })

// In a subclass the names mean the real members. The structured binding does not compile if one is left out.
#define RELIGHT_STRUCT(T, ...)                                                        \
  constexpr const char* abi_name(T*) { return #T; }                                   \
  struct T##Members : T {                                                             \
    void abi_write(relight::abi::Writer& abi_out) const {                             \
      relight::abi::write_struct<T>(abi_out, #T, #__VA_ARGS__, *this, __VA_ARGS__);   \
      [[maybe_unused]] const auto& [__VA_ARGS__] = static_cast<const T&>(*this);      \
    }                                                                                 \
    static void abi_entry(relight::abi::Writer& out) { T##Members{}.abi_write(out); } \
  };                                                                                  \
  inline __attribute__((visibility("hidden"))) const relight::abi::Entry T##_entry(T##Members::abi_entry)

// The enumerators count from zero, and may not be given values.
#define RELIGHT_ENUM(T, Integer, ...)                                               \
  enum class T : Integer { __VA_ARGS__ };                                           \
  inline __attribute__((visibility("hidden"))) const relight::abi::Entry T##_entry( \
      [](relight::abi::Writer& out) { out << "\"" #T "\":[\"enum\",\"" #__VA_ARGS__ "\"]"; })
