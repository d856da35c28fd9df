import { join } from 'node:path';
import { afterAll, beforeAll, expect, test, vi } from 'vitest';
import type { History } from '../../fixtures/other-person/history.ts';
import type { Platform } from '../../fixtures/other-person/platform.ts';
import { play } from '../../fixtures/other-person/play.ts';
import { describeWithLab } from './lab.ts';

type Fixed = Pick<History, 'actions' | 'edit'> & Partial<History> & { readonly result: 'settled' | 'refused' };

export function describeOtherPerson(name: string, platform: Platform, histories: readonly Fixed[]) {
  return describeWithLab(name, `${name}, with another person on the host`, (lab) => {
    beforeAll(async () => {
      const folders = { XDG_STATE_HOME: join(lab.directory, 'state'), VMCTL_CACHE_DIR: join(lab.directory, 'images') };
      for (const [variable, value] of Object.entries({ ...lab.env, ...folders })) vi.stubEnv(variable, value);
      await platform.prepare(lab);
    });
    afterAll(() => void vi.unstubAllEnvs());

    for (const { result, ...history } of histories) {
      test.concurrent(`${history.actions.join(', ')}, then the edit "${history.edit}": ${result}`, async () => {
        const verdict = await play(platform, lab, { running: false, inlineRoot: true, disk: 'root', ...history });
        expect(verdict.result, verdict.reasons.join('\n')).toBe(result);
      });
    }
  });
}
