// All that the wrappers know about the processor.
#pragma once

#include <elf.h>
#include <ucontext.h>

#ifndef __x86_64__
#error "Tierline's libc wrappers support only x86-64."
#endif

namespace tierline::libc {

inline constexpr unsigned kCallRelocation = R_X86_64_JUMP_SLOT;
inline constexpr unsigned kAddressRelocation = R_X86_64_GLOB_DAT;
inline constexpr unsigned kDataRelocation = R_X86_64_64;

inline bool fault_is_write(const ucontext_t& context) {
  return (context.uc_mcontext.gregs[REG_ERR] & 0x2) != 0;
}

inline bool fault_is_instruction_fetch(const ucontext_t& context) {
  return (context.uc_mcontext.gregs[REG_ERR] & 0x10) != 0;
}

}  // namespace tierline::libc

// clang-format off
#define TIERLINE_ASM_FUNCTION(name, body)                            \
  asm(".pushsection .text\n.p2align 4\n.globl " #name "\n"           \
      ".type " #name ", @function\n" #name ":\n"                     \
      ".cfi_startproc\nendbr64\n" body ".cfi_endproc\n"              \
      ".size " #name ", . - " #name "\n.popsection");

// Exports a function `name` that jumps to the address held in the variable `pointer`.
#define TIERLINE_JUMP_THROUGH(name, pointer) \
  TIERLINE_ASM_FUNCTION(name, "movq " #pointer "@GOTPCREL(%rip), %r11\njmp *(%r11)\n")

// Defines a hidden function `name` that shows its integer arguments to `chooser`, and jumps to the
// function that this returns. The target sees the original arguments, stack and return address.
#define TIERLINE_JUMP_TO_CHOICE(name, chooser)                       \
  TIERLINE_ASM_FUNCTION(name,                                        \
      ".hidden " #name "\n"                                          \
      ".irp r, rdi, rsi, rdx, rcx, r8, r9, rax\n"                    \
      "pushq %\\r\n.cfi_adjust_cfa_offset 8\n.endr\n"                \
      "call " #chooser "\nmovq %rax, %r11\n"                         \
      ".irp r, rax, r9, r8, rcx, rdx, rsi, rdi\n"                    \
      "popq %\\r\n.cfi_adjust_cfa_offset -8\n.endr\n"                \
      "jmp *%r11\n")
// clang-format on
