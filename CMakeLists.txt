cmake_minimum_required(VERSION 3.20)
project(relight LANGUAGES NONE)

# Every native kernel has a PyTorch twin, so a machine without a compiler still gets a working install.
include(CheckLanguage)
check_language(CXX)
if(CMAKE_CXX_COMPILER)
  enable_language(CXX)
endif()
if(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang" OR (WIN32 AND NOT MINGW))
  message(WARNING "Neither GCC nor Clang was found, or on Windows no MinGW-w64. Relight will work, but without its native kernels.")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS native/*/*.cc)

# Named as Python's extension modules are, so that its import system can find them.
set(suffix ".so")
if(WIN32)
  set(suffix ".pyd")
  add_link_options(-static -s)  # Users have none of the compiler's own libraries.
  add_compile_options(-Wno-attributes)  # Symbols have no visibility there.
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # There GCC aligns the stack to only 16 bytes, yet spills wider vectors with moves that need more (its bug 54412).
    add_compile_options(-Wa,-muse-unaligned-vector-move)
  endif()
endif()

# One library for each instruction set. They share no object code, so an older processor never
# meets an instruction that it lacks.
function(add_kernels name)
  add_library(${name} MODULE ${sources})
  target_include_directories(${name} PRIVATE native)
  target_compile_features(${name} PRIVATE cxx_std_17)
  target_compile_options(${name} PRIVATE -O3 -Wall -Wextra -ffp-contract=fast -fno-exceptions -fno-rtti -fno-math-errno ${ARGN})
  set_target_properties(${name} PROPERTIES PREFIX "lib" SUFFIX ${suffix} CXX_VISIBILITY_PRESET hidden)
  install(TARGETS ${name} LIBRARY DESTINATION relight/_kernels)
endfunction()

add_kernels(kernels_baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_kernels(kernels_avx2 -mavx2 -mfma -mf16c)
  add_kernels(kernels_avx512 -mavx512f -mavx512vl -mavx512dq -mavx512bw -mfma -mf16c)
endif()
