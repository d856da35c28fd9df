import { expect, test } from 'vitest';
import { SLOWLY_PAST_THE_LIMITS } from '../../fixtures/limits.ts';
import { mistakes } from './support.ts';

test.each(SLOWLY_PAST_THE_LIMITS)('$title is refused', async ({ files, message }) => {
  expect(await mistakes('', { files: files() })).toEqual([expect.stringMatching(message)]);
});
