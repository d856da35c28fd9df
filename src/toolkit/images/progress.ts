import { formatDuration, roughSize } from '../../util/units.ts';

const REPORT_EVERY_MS = 250;

/** Returns a function to call with the bytes done so far. It reports the bytes, the rate and the time left. */
export function progressMeter(
  totalBytes: number | undefined,
  report: (text: string) => void,
  startBytes = 0,
): (doneBytes: number) => void {
  const startedAt = Date.now();
  let reportedAt = startedAt;
  return (doneBytes) => {
    const now = Date.now();
    if (now - reportedAt < REPORT_EVERY_MS || doneBytes <= startBytes) return;
    reportedAt = now;
    const bytesPerMs = (doneBytes - startBytes) / (now - startedAt);
    const rate = `${roughSize(bytesPerMs * 1000)}/s`;
    if (totalBytes === undefined) return report(`${roughSize(doneBytes)}, ${rate}`);
    const left = formatDuration((totalBytes - doneBytes) / bytesPerMs);
    report(`${roughSize(doneBytes)} of ${roughSize(totalBytes)}, ${rate}, ${left} left`);
  };
}
