import { afterAll, beforeAll, describe } from 'vitest';
import { loadLab, obstacleTo, type RunningLab, startLab } from '../../fixtures/labs/labs.ts';

/** A suite with a libvirt lab and a PostgreSQL lab, which are filled in before its first test. */
export async function describeWithLabs(title: string, suite: (libvirt: RunningLab, postgres: RunningLab) => void) {
  const obstacle = obstacleTo(await loadLab('libvirt')) ?? obstacleTo(await loadLab('postgres'));
  describe.skipIf(obstacle)(obstacle ? `${title} (skipped: ${obstacle})` : title, () => {
    const labs = { libvirt: {} as RunningLab, postgres: {} as RunningLab };
    for (const [name, lab] of Object.entries(labs)) {
      beforeAll(async () => void Object.assign(lab, await startLab(name)));
      afterAll(() => lab.stop?.());
    }
    suite(labs.libvirt, labs.postgres);
  });
}
