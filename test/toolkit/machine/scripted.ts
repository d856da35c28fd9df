/** Scripted guests, and a mock of the engine that waits for them. */
import type { Machine, ReadyContext, SeenAddress } from '../../../src/sdk/index.ts';
import type { GuestSpec } from '../../../src/toolkit/machine/fields.ts';
import { guestReady } from '../../../src/toolkit/machine/readiness/ready.ts';
import { TimedOut } from '../../../src/util/wait.ts';

export const MAC = '52:54:00:00:00:01';
export const NICS = [
  { name: 'front', mac: MAC },
  { name: 'back', mac: '52:54:00:00:00:02' },
];

/** Stands in for the engine. Its deadline passes when a test says so, not by the clock. */
export function machine(adoptedWith?: GuestSpec) {
  const object = {
    mark: { token: 'token', address: 'vm' },
    done: [] as string[],
    notes: {},
    attributes: {},
    adoptedWith,
  };
  const notices: string[] = [];
  const progress: string[] = [];
  const engine = { withSelf: async (spec: GuestSpec) => spec };
  let deadline = new AbortController();
  const ready = (spec: GuestSpec, guest: Partial<Machine>) => {
    deadline = new AbortController();
    const context = {
      spec,
      object,
      signal: deadline.signal,
      progress: (text: string) => progress.push(text),
      notice: (text: string) => notices.push(text),
      note: async (more: object) => Object.assign(object.notes, more),
      withSelf: () => engine.withSelf(spec),
      inSlot: (work: (queued: boolean) => Promise<void>) => work(false),
      step: async (name: string, work: () => Promise<unknown>) => work().then(() => object.done.push(name)),
    };
    return guestReady(context as unknown as ReadyContext<unknown, GuestSpec>, {
      power: { state: async () => 'running' },
      interfaces: [],
      sources: [],
      ...guest,
    });
  };
  const state = async () => {
    deadline.abort(new TimedOut('the wait', 1000));
    return 'running';
  };
  return { ready, engine, notices, progress, object, timesOut: { power: { state } } };
}

export function source(name: string, ...readings: (SeenAddress[] | Error)[]) {
  const read = async () => {
    const reading = (readings.length > 1 ? readings.shift() : readings[0]) ?? [];
    self.reads++;
    if (reading instanceof Error) throw reading;
    return reading;
  };
  const self = { name, reads: 0, read };
  return self;
}

/** `answers` are for the commands that hold `about`. The last one repeats. */
export function shell(about: string, ...answers: [number, string][]) {
  const ran: string[] = [];
  return {
    ran,
    upload: async ({ to }: { to: string }) => void ran.push(`upload ${to}`),
    async exec({ argv, output }: { argv: readonly string[]; output(text: string): void }) {
      const line = argv.at(-1) ?? '';
      if (line !== ':' && argv[0] !== 'mkdir') ran.push(line);
      if (!line.includes(about)) return 0;
      const [status = 0, text = ''] = (answers.length > 1 ? answers.shift() : answers[0]) ?? [];
      output(text);
      return status;
    },
  };
}
