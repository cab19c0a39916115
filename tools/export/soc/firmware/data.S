/* The model's files, as NAME and NAME_end. */
.macro embed name
    .section .rodata.model_\name, "a"
    .balign 4
    .global \name, \name\()_end
\name:
    .incbin "model/\name\().bin"
\name\()_end:
.endm

embed commands
embed weights
embed inputs
embed golden_outputs
