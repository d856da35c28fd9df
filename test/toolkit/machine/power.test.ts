/** The power policy against a scripted machine, on a fake clock. Each driver's lab suite has it on real ones. */
import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { watchForHalt } from '../../../src/toolkit/machine/power/halted.ts';
import { PowerPolicy } from '../../../src/toolkit/machine/power/policy.ts';
import { HostError } from '../../../src/util/errors.ts';

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

/** Its guest shuts down at the `obeysAt`-th request. `log` has the steps, in brackets, and the calls. */
function machine(state, { obeysAt = 1, spec = {}, traits = {}, primitives = {}, object = {} } = {}) {
  const vm = { state, log: [], notices: [] };
  const call = (name, next) => async () => {
    vm.log.push(name);
    vm.state = next();
  };
  const power = {
    traits,
    state: async () => vm.state,
    start: call('start', () => 'running'),
    resume: call('resume', () => 'running'),
    requestShutdown: call('ask', () => (--obeysAt === 0 ? 'stopped' : 'running')),
    powerOff: call('off', () => 'stopped'),
    ...primitives,
  };
  const context = {
    object,
    signal: new AbortController().signal,
    notice: (text) => vm.notices.push(text),
    step: (name, work) => vm.log.push(`[${name}]`) && work(),
  };
  return Object.assign(vm, { power, policy: new PowerPolicy(context, power, { name: 'vm', running: true, ...spec }) });
}

async function finish(work) {
  work.catch(() => {});
  await vi.runAllTimersAsync();
  return work;
}

async function update(vm, need, seenRunning = vm.state === 'running') {
  const cycle = await vm.policy.cycleFor({ values: { running: seenRunning } }, () => need);
  await finish(cycle.stop());
  vm.log.push(cycle.cold ? 'COLD' : 'LIVE');
  await finish(cycle.start());
  return vm.log.join(' ');
}

test.each([
  ['stopped', 'start'],
  ['saved', 'start'],
  ['busy', 'start'],
  ['paused', 'resume'],
  ['crashed', 'start'],
  ['running', ''],
])('starting a machine that is %s calls: %s', async (state, calls) => {
  const vm = machine(state);
  await vm.policy.start();
  expect([vm.state, vm.log.join(' ')]).toEqual(['running', `[start] ${calls}`.trim()]);
});

test('a crashed machine is powered off before a start only where it must be, since that may delete it', async () => {
  const vm = machine('crashed', { traits: { crashBlocksStart: true } });
  await vm.policy.start();
  expect(vm.log.join(' ')).toBe('[start] off start');
});

test.each([
  ['running', 'ask'],
  ['paused', 'resume ask'],
  ['crashed', 'off'],
  ['saved', ''],
  ['stopped', ''],
  ['missing', ''],
])('shutting down a machine that is %s calls: %s', async (state, calls) => {
  const vm = machine(state, { spec: { shutdown_timeout: 0, force_off: false } });
  await finish(vm.policy.shutDown());
  expect([vm.log.join(' '), vm.notices]).toEqual([`[shut down] ${calls}`.trim(), []]);
});

test('a guest that misses the request is asked again', async () => {
  const vm = machine('running', { obeysAt: 3 });
  await finish(vm.policy.shutDown());
  expect([vm.log.join(' '), vm.notices]).toEqual(['[shut down] ask ask ask', []]);
});

test.each([
  [{}, {}, '2m', 120_000],
  [{}, { shutdownTimeoutMs: 60_000 }, '1m', 60_000],
  [{ shutdown_timeout: 5000 }, { shutdownTimeoutMs: 60_000 }, '5s', 5000],
])('with %j and %j, the power is cut after %s and not before', async (spec, traits, shown, ms) => {
  const vm = machine('running', { obeysAt: Infinity, spec, traits });
  const work = vm.policy.shutDown();
  await vi.advanceTimersByTimeAsync(ms - 1);
  expect(vm.state).toBe('running');
  await vi.advanceTimersByTimeAsync(500);
  await work;
  expect([vm.log.at(-1), vm.notices]).toEqual(['off', [`vm did not shut down within ${shown}, so its power was cut.`]]);
});

test('force_off: false never cuts the power of a guest, nor drops its saved memory', async () => {
  for (const state of ['running', 'busy', 'saved']) {
    const vm = machine(state, { obeysAt: Infinity, spec: { force_off: false }, traits: { savedMemoryBlocks: true } });
    await expect(finish(vm.policy.stopForDelete({ disksOutliveIt: true }))).rejects.toThrow('did not shut down');
    expect(vm.state).toBe(state);
  }
});

test('a power cut that fails is not reported as done', async () => {
  const powerOff = () => Promise.reject(new HostError('it is locked', 'refused'));
  const vm = machine('running', { obeysAt: Infinity, primitives: { powerOff } });
  await expect(finish(vm.policy.shutDown())).rejects.toThrow('it is locked');
  expect(vm.notices).toEqual([]);
});

test('a busy machine is not asked, and still gets its whole timeout once it can be', async () => {
  const vm = machine('busy', { obeysAt: Infinity, spec: { shutdown_timeout: 10_000 } });
  const work = vm.policy.shutDown();
  await vi.advanceTimersByTimeAsync(9000);
  expect(vm.log).toEqual(['[shut down]']);
  vm.state = 'running';
  await vi.advanceTimersByTimeAsync(9000);
  expect(vm.log).not.toContain('off');
  await finish(work);
  expect(vm.log.at(-1)).toBe('off');
});

test('a paused machine that the host will not resume is never asked, and is powered off after the timeout', async () => {
  const vm = machine('paused', { primitives: { resume: () => Promise.reject(new HostError('I/O error', 'refused')) } });
  await finish(vm.policy.shutDown());
  expect([vm.log.join(' '), vm.notices.length]).toEqual(['[shut down] off', 1]);
});

test.each([
  ['running', true, {}, '[shut down] ask'],
  ['running', false, {}, '[power off] off'],
  ['stopped', true, {}, ''],
  ['saved', true, {}, ''],
  ['saved', true, { savedMemoryBlocks: true }, '[shut down] off'],
  ['running', false, { deleteCutsPower: true }, ''],
  ['running', true, { deleteCutsPower: true, shutdownStep: 'stop' }, '[stop] ask'],
  ['busy', true, { deleteCutsPower: true }, '[shut down]'],
])('deleting a %s machine, with disks that outlive it %s and %j: %s', async (state, disksOutliveIt, traits, log) => {
  const vm = machine(state, { traits });
  await finish(vm.policy.stopForDelete({ disksOutliveIt }));
  expect(vm.log.join(' ')).toBe(log);
});

const RESTARTED = '[shut down] ask COLD [start] start';

test.each([
  ['running', {}, 'none', 'LIVE'],
  ['running', {}, 'restart', RESTARTED],
  ['running', {}, 'deferrable', RESTARTED],
  ['running', { restart_policy: 'next_run' }, 'deferrable', 'LIVE'],
  ['running', { restart_policy: 'next_run' }, 'shutdown', RESTARTED],
  ['running', { running: false }, 'none', '[shut down] ask COLD'],
  ['stopped', { running: false }, 'restart', 'COLD'],
  ['stopped', {}, 'restart', 'COLD [start] start'],
  ['paused', {}, 'none', 'LIVE [start] resume'],
  ['paused', { running: false }, 'none', 'LIVE'],
  ['crashed', { running: false }, 'none', '[shut down] off COLD'],
])('an update of a %s machine with %j that needs %s: %s', async (state, spec, need, log) => {
  expect(await update(machine(state, { spec }), need)).toBe(log);
});

test('a paused machine that the plan saw as running is left paused by a live change, and stopped on request', async () => {
  const stopped = await update(machine('paused', { spec: { running: false } }), 'none', true);
  expect(stopped).toBe('[shut down] resume ask COLD');
  expect(await update(machine('paused'), 'none', true)).toBe('LIVE');
});

test('a restart in one call is preferred unless the change needs the machine off, and is forced after the timeout', async () => {
  const rebooting = (obeys) => {
    const reboot = { request: async () => vm.log.push('reboot') && obeys, force: async () => vm.log.push('reset') };
    const vm = machine('running', { primitives: { reboot } });
    return vm;
  };
  expect(await update(rebooting(true), 'restart')).toBe('LIVE [restart] reboot');
  expect(await update(rebooting(false), 'restart')).toBe('LIVE [restart] reboot reset');
  expect(await update(rebooting(true), 'shutdown')).toBe(RESTARTED);
});

test.each([
  ['refused', 'running'],
  ['unknown', 'stopped'],
])('after a change that is %s, the machine that was stopped for it is %s', async (outcome, state) => {
  const vm = machine('running');
  const cycle = await vm.policy.cycleFor({ values: { running: true } }, () => 'shutdown');
  await finish(cycle.stop());
  await expect(cycle.restoreIfRefused(Promise.reject(new HostError('no', outcome)))).rejects.toThrow('no');
  expect(vm.state).toBe(state);
});

test('a wait outlasts the gap of a reboot and a pause, and quotes the fault of a crash', async () => {
  const vm = machine('stopped', { traits: { rebootGapMs: 5000 }, primitives: { fault: async () => 'no valid host' } });
  const halted = watchForHalt(vm.power);
  const after = (ms, state) => {
    vi.advanceTimersByTime(ms);
    vm.state = state;
    return halted();
  };
  expect([await after(0, 'stopped'), await after(4000, 'running'), await after(9000, 'paused')]).toEqual([
    undefined,
    undefined,
    undefined,
  ]);
  expect([await after(0, 'stopped'), await after(5000, 'stopped'), await after(0, 'crashed')]).toEqual([
    undefined,
    'it stopped',
    'no valid host',
  ]);
});

test.each([
  [{ kept: true, everReady: false }, '10s'],
  [{ kept: true, everReady: true }, '2m'],
  [{ kept: false, everReady: false }, '2m'],
])('a guest that does not answer, with %j, has %s to shut down', async (object, time) => {
  const vm = machine('running', { obeysAt: Infinity, object });
  await finish(vm.policy.shutDown());
  expect(vm.notices).toEqual([`vm did not shut down within ${time}, so its power was cut.`]);
});
