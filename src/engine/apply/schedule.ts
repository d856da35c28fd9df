/**
 * Starts each task as soon as all that it waits for have succeeded. `run` gives whether one did, and must not throw.
 * Waiting for a task that is not in the list is no wait.
 */
export function schedule<T>(
  tasks: readonly T[],
  waitsFor: (task: T) => Iterable<T>,
  run: (task: T) => Promise<boolean>,
): Promise<void> {
  const nodes = new Map(tasks.map((task) => [task, { task, open: 0, followers: [] as T[] }]));
  for (const node of nodes.values()) {
    for (const awaited of waitsFor(node.task)) if (nodes.get(awaited)?.followers.push(node.task)) node.open++;
  }
  return new Promise((resolve, reject) => {
    let running = 1;
    const finishOne = () => {
      if (--running === 0) resolve();
    };
    const start = (task: T) => {
      running++;
      run(task).then((succeeded) => {
        for (const follower of succeeded ? (nodes.get(task)?.followers ?? []) : []) {
          const node = nodes.get(follower);
          if (node && --node.open === 0) start(follower);
        }
        finishOne();
      }, reject);
    };
    for (const { task } of [...nodes.values()].filter(({ open }) => open === 0)) start(task);
    finishOne();
  });
}
