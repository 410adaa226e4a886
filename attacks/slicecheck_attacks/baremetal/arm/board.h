#ifdef BOARD_FVP
#include "arm/fvp.h"
#else
#include "arm/virt.h"
#endif
