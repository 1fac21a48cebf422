// The numbers of a plain text table. What they mean, and every fault, is for Python to say.
#include <cstdint>
#include <cstdlib>

#include "base/runtime.h"

namespace relight {
namespace {

constexpr double kPowersOfTen[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,  1e8,  1e9,  1e10, 1e11,
                                   1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};

// Appends the digits at `at` to `value`, which may wrap round, and returns how many there were.
RELIGHT_INLINE Index read_digits(const char*& at, std::uint64_t& value) {
  const char* const start = at;
  for (unsigned digit; (digit = *at - '0') < 10; ++at) value = 10 * value + digit;
  return at - start;
}

RELIGHT_INLINE bool read_minus(const char*& at) {
  const bool is_minus = *at == '-';
  at += is_minus | (*at == '+');
  return is_minus;
}

// Reads a decimal number, correctly rounded. It may be followed by a colon only if it is a plain integer.
RELIGHT_INLINE bool read_number(const char*& at, double& number) {
  const char* const start = at;
  const bool is_negative = read_minus(at);
  std::uint64_t digits = 0, exponent = 0;
  const Index whole = read_digits(at, digits), decimals = *at == '.' ? read_digits(++at, digits) : 0;
  if (whole + decimals == 0) {  // NaN or infinity.
    char* end;
    number = std::strtod(start, &end);
    const bool is_word = (*at | 32) == 'n' || (*at | 32) == 'i';
    at = end;
    return is_word && end != start && end[-1] != ')' && *end != ':';
  }
  Index power = -decimals;
  if ((*at | 32) == 'e') {
    const bool is_small = read_minus(++at);
    const Index count = read_digits(at, exponent);
    if (count == 0 || count > 9) return false;
    power += is_small ? -Index(exponent) : Index(exponent);
  }
  if (*at == ':' && (at - start != whole || whole > 15)) return false;
  if (whole + decimals > 19 || digits >> 53 || std::abs(power) > 22) {
    char* end;
    number = std::strtod(start, &end);
    return end == at;  // It is not, in a locale with another decimal mark.
  }
  // Both operands are exact, so there is one rounding (Clinger, 1990).
  number = static_cast<double>(static_cast<Index>(digits));
  if (power) number = power < 0 ? number / kPowersOfTen[-power] : number * kPowersOfTen[power];
  number *= 1 - 2 * is_negative;
  return true;
}

}  // namespace

// Writes each number of `text`, and its mark: the `separator` or line end that follows it, or else a space. Blanks and
// blank lines are skipped, but none may touch a colon. The text ends with a line end and then a zero byte, and the
// outputs have more places than half its bytes. Returns the count of numbers, or -1 if there is anything else.
Index relight_read_numbers(const char* text, Index size, int separator, double* numbers, std::uint8_t* marks) {
  const char *at = text, *const end = text + size;
  auto is_blank = [&]() RELIGHT_LAMBDA { return (*at == ' ' || *at == '\t') && *at != separator; };
  Index count = 0;
  for (int mark = '\n';; marks[count++] = static_cast<std::uint8_t>(mark)) {
    if (*at <= ' ' && mark != ':')
      while (is_blank() || (*at == '\n' && mark == '\n')) ++at;
    if (at == end) return count;
    if (!read_number(at, numbers[count])) return -1;
    const char* const after = at;
    while (is_blank()) ++at;
    if (*at == '\t' && at[1] == '\n') ++at;  // At the end of a line it separates nothing.
    if (*at == '\n' || (*at == separator && (at == after || separator != ':')))
      mark = *at++;
    else if (at != after)
      mark = ' ';
    else
      return -1;
  }
}
RELIGHT_EXPORT(relight_read_numbers);

}  // namespace relight
