/* Times stretches of a GPU's stream by events, without waiting.
 *
 * An event costs the GPU over a microsecond. So a lap that is queued right behind another starts at
 * the event where that one stops, and the time of one event is measured and left out. */
#ifndef NT_PROFILE_LAPS_H
#define NT_PROFILE_LAPS_H

#include "tensor/backend.h"

typedef struct nt_mark nt_mark;

typedef struct {
    const nt_stream *stream;
    nt_mark *start, *stop;
    nt_mark *before_start; /* if this lap serves to measure an event */
} nt_lap;

/* Free the lap afterwards, even if these fail. */
nt_lap nt_lap_start(const nt_stream *stream);
void nt_lap_stop(nt_lap *lap);
void nt_lap_free(nt_lap *lap);

/* Whether the GPU has come so far. */
bool nt_lap_has_begun(const nt_lap *lap);
bool nt_lap_is_over(const nt_lap *lap);

/* Of a lap that is over: its length, and its start on the clock of nt_seconds. */
double nt_lap_seconds(const nt_lap *lap);
double nt_lap_start_seconds(const nt_lap *lap);

/* Work outside any lap must not count as part of the next. So say when a stream may have got some,
 * such as a wait for an event, and when other code can add to our streams from now on. */
void nt_laps_interrupt(void);
void nt_laps_keep_apart(void);
/* Compares each GPU's clock with the host's anew at its next lap, since the two drift. */
void nt_laps_forget_clocks(void);

#endif
