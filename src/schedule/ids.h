#ifndef TW_SCHEDULE_IDS_H
#define TW_SCHEDULE_IDS_H

#include "schedule/order.h"

/* Gives every event its ids, trading overlap for fewer where the chip has too few. Handshakes use the last two ids
 * between streams. */
void tw_allocate_ids(const tw_chip *chip, tw_orders orders);
int tw_ids_of(const tw_chip *chip, const tw_link *event);

#endif
