import { Spinner } from 'listr2';
import type { ApplyEvent } from '../../engine/index.ts';
import { formatDuration } from '../../util/units.ts';
import type { Output } from './output.ts';

/** Shows the events of an apply as they happen. */
export interface EventView {
  show(event: ApplyEvent): void;
  close(): Promise<void>;
}

const MARKS = {
  done: ['✔', 'green'],
  failed: ['✖', 'red'],
  interrupted: ['■', 'yellow'],
  skipped: ['↓', 'dim'],
} as const;

/**
 * Prints finished operations, and redraws the running ones below them. Only listr2's spinner is used: its renderer
 * redraws every task that ever ran, which overflows the terminal when a plan has hundreds.
 */
export function liveTasks(err: Output, describe: (event: ApplyEvent) => string): EventView {
  const running = new Map<string, { text: string; since: number }>();
  const spinner = new Spinner();
  const draw = () => {
    const room = Math.max(1, (process.stderr.rows || 24) - 3);
    const width = err.columns - 3;
    const lines = [...running.values()].slice(0, room).map(({ text, since }) => {
      const seconds = Math.floor((Date.now() - since) / 1000);
      return `${err.paint('cyan', spinner.fetch())} ${`${text}${seconds ? ` ${formatDuration(seconds * 1000)}` : ''}`.slice(0, width)}`;
    });
    err.setFooter(running.size > room ? [...lines, `  and ${running.size - room} more`] : lines);
  };
  spinner.start(draw);
  return {
    show(event) {
      const key = `${event.action} ${event.address}`;
      if (event.type === 'started' || event.type === 'step' || event.type === 'progress') {
        running.set(key, { text: describe(event).replace(/\s+/g, ' '), since: running.get(key)?.since ?? Date.now() });
        return;
      }
      running.delete(key);
      const [mark, style] = MARKS[event.type === 'failed' && event.interrupted ? 'interrupted' : event.type];
      draw();
      err.prose(`${err.paint(style, mark)} ${describe(event)}`);
    },
    async close() {
      spinner.stop();
      err.setFooter([]);
    },
  };
}
