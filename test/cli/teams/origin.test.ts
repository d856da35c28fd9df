import { expect, test } from 'vitest';
import { plainRemote } from '../../../src/cli/provenance.ts';

test.each([
  'https://git.example.org/Ops/shop.git',
  'https://gitlab-ci-token:s3cret@git.example.org/ops/shop',
  'git@git.example.org:ops/shop.git',
  'ssh://git@git.example.org:2222/ops/shop.git/',
])('%s is the same place as the others, and holds no credential', (url) => {
  expect(plainRemote(url)).toBe('git.example.org/ops/shop');
});
