export type Neighbours<T> = (node: T) => Iterable<T>;

/** Returns the roots and every node that can be reached from them. */
export function reachable<T>(roots: Iterable<T>, next: Neighbours<T>): Set<T> {
  const found = new Set(roots);
  for (const node of found) for (const neighbour of next(node)) found.add(neighbour);
  return found;
}

/**
 * Returns one cycle, with its first node repeated at the end. Iterative, because a chain can outgrow the call stack.
 */
export function findCycle<T>(nodes: Iterable<T>, next: Neighbours<T>): T[] | undefined {
  const finished = new Set<T>();
  const open = new Set<T>();
  const trail: { node: T; rest: Iterator<T> }[] = [];
  const enter = (node: T) => {
    open.add(node);
    trail.push({ node, rest: next(node)[Symbol.iterator]() });
  };
  for (const root of nodes) {
    if (!finished.has(root)) enter(root);
    for (let top = trail.at(-1); top; top = trail.at(-1)) {
      const step = top.rest.next();
      if (step.done) {
        trail.pop();
        open.delete(top.node);
        finished.add(top.node);
      } else if (open.has(step.value)) {
        const path = trail.map(({ node }) => node);
        return [...path.slice(path.indexOf(step.value)), step.value];
      } else if (!finished.has(step.value)) enter(step.value);
    }
  }
  return undefined;
}
