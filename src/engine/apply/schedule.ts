/**
 * Starts each task as soon as all that it waits for have succeeded. `run` returns whether the task succeeded, and must
 * not throw. An awaited task that is not in `tasks` is ignored.
 */
export function schedule<T>(
  tasks: readonly T[],
  waitsFor: (task: T) => Iterable<T>,
  run: (task: T) => Promise<boolean>,
): Promise<void> {
  const nodes = new Map(tasks.map((task) => [task, { task, remaining: 0, followers: [] as T[] }]));
  for (const node of nodes.values()) {
    for (const awaited of waitsFor(node.task)) if (nodes.get(awaited)?.followers.push(node.task)) node.remaining++;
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
          if (node && --node.remaining === 0) start(follower);
        }
        finishOne();
      }, reject);
    };
    for (const { task } of [...nodes.values()].filter(({ remaining }) => remaining === 0)) start(task);
    finishOne();
  });
}
