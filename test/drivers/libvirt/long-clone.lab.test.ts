import { readFileSync } from 'node:fs';
import { expect, onTestFinished, test, vi } from 'vitest';
import { inventory, outside } from '../../../fixtures/labs/libvirt/witness.ts';
import { volumes } from '../../../src/drivers/libvirt/api/rpc/procedures.ts';
import { Case } from '../../support/conformance.ts';
import { describeWithLab } from '../../support/lab.ts';
import { noise } from '../../toolkit/images/support.ts';

await describeWithLab('libvirt', 'a large clone', (lab) => {
  test('may take longer than other calls are given', async () => {
    const image = noise(1 << 20);
    const run = await new Case(
      lab,
      { inventory, crashSample: 0 },
      {
        kind: 'libvirt.volume',
        needs: {
          store: { kind: 'libvirt.pool', name: 'default' },
          original: { kind: 'libvirt.volume', name: 'original', source: 'image' },
        },
        setUp: (project) => project.write(image, 'image'),
        fields: { name: 'copy', clone: 'original', format: 'raw', timeouts: { create: '2h' } },
        verify: async (_, id) => expect(readFileSync(outside(lab, id)).equals(image)).toBe(true),
      },
    ).open();
    // The clock jumps between the call and its reply.
    vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'], shouldAdvanceTime: true });
    const { write } = volumes.copy.args;
    const sent = vi.spyOn(volumes.copy.args, 'write').mockImplementation((...args) => {
      queueMicrotask(() => vi.advanceTimersByTime(11 * 60_000));
      write(...args);
    });
    onTestFinished(() => {
      sent.mockRestore();
      vi.useRealTimers();
    });
    await run.converge();
    expect(sent).toHaveBeenCalledOnce();
    await run.destroy();
  });
});
