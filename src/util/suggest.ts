/** Edit distance in which swapping two adjacent characters counts as one edit. It is exact only below `limit`. */
function distance(a: string, b: string, limit: number): number {
  let twoBack: number[] = [];
  let previous = Array.from({ length: b.length + 1 }, (_, j) => j);
  for (let i = 1; i <= a.length; i++) {
    const row = [i];
    for (let j = 1; j <= b.length; j++) {
      const swapped = a[i - 1] === b[j - 2] && a[i - 2] === b[j - 1];
      row[j] = Math.min(
        (previous[j] ?? 0) + 1,
        (row[j - 1] ?? 0) + 1,
        (previous[j - 1] ?? 0) + (a[i - 1] === b[j - 1] ? 0 : 1),
        swapped ? (twoBack[j - 2] ?? 0) + 1 : Number.POSITIVE_INFINITY,
      );
    }
    if (Math.min(...row) >= limit) return limit;
    [twoBack, previous] = [previous, row];
  }
  return previous[b.length] ?? 0;
}

const MAX_WORD_LENGTH = 200;

export function closest(word: string, candidates: Iterable<string>): string | undefined {
  if (word.length > MAX_WORD_LENGTH) return undefined;
  let best: string | undefined;
  let limit = Math.min(3, Math.max(1, Math.floor(word.length / 3))) + 1;
  for (const candidate of candidates) {
    if (Math.abs(candidate.length - word.length) >= limit) continue;
    const found = distance(word.toLowerCase(), candidate.toLowerCase(), limit);
    if (found < limit) [best, limit] = [candidate, found];
  }
  return best;
}

const MAX_LISTED = 24;

/** Returns a remedy for an unknown name: the closest candidate, or else a list of the candidates. */
export function suggest(word: string, candidates: Iterable<string>): string {
  const all = [...candidates];
  const likely = closest(word, all);
  if (likely !== undefined) return `Did you mean "${likely}"?`;
  if (all.length === 0) return 'There are none to choose from.';
  return `Choose from: ${all.slice(0, MAX_LISTED).join(', ')}${all.length > MAX_LISTED ? ', …' : '.'}`;
}
