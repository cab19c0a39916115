/* The C driver's platform in a LiteX SoC that has `add_weftcore`. */
#ifndef WEFTCORE_LITEX_H
#define WEFTCORE_LITEX_H

#include "weftcore_driver.h"

/* Its `wait` sleeps until `weftcore_litex_interrupt` has been called. */
extern const struct weftcore_platform weftcore_litex;

/* The handler of WEFTCORE_INTERRUPT, which must be unmasked during a run. */
void weftcore_litex_interrupt(void);

#endif
