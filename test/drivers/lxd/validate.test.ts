import fc from 'fast-check';
import { expect, test } from 'vitest';
import { bytesIn, lxdSize } from '../../../src/drivers/lxd/kinds/shared/config.ts';
import { newProject } from '../../support/lab.ts';

test('any size is spelled as LXD accepts it, and exactly', () => {
  const sizes = fc.tuple(fc.nat(8000), fc.constantFrom(1, 1000, 1024, 1e6, 2 ** 20, 1e9, 2 ** 30));
  fc.assert(
    fc.property(sizes, ([amount, unit]) => {
      expect(lxdSize(amount * unit)).toMatch(/^\d+([MGTP]i?)?B$/);
      expect(bytesIn(lxdSize(amount * unit))).toBe(amount * unit);
    }),
    { seed: 1 },
  );
});

test('mistakes are reported with their place and a remedy, with no server', async () => {
  const box = (name, fields) => ({ [name]: { kind: 'lxd.instance', name, image: 'busybox', ...fields } });
  const fixed = { type: 'nic', network: 'lxdbr0', 'ipv4.address': '10.0.0.5' };
  const { status, stderr } = await newProject()
    .write({
      resources: {
        ...box('a', { config: { 'limits.memory': 8192 } }),
        ...box('b', { memory: '1G', config: { 'limits.memory': '2G' } }),
        ...box('c', { config: { 'user.vmctl': 'mine' } }),
        ...box('d', { image: null }),
        ...box('e', { files: [{ path: '/etc/x' }] }),
        ...box('f', { devices: { root: { type: 'disk', size: 'big' } } }),
        ...box('g', { config: { 'environment.A': 'line\n' } }),
        ...box('h', { config: { 'user.a': 'a\0b' } }),
        ...box('i', { description: 'a\0b' }),
        ...box('j', { devices: { eth0: fixed } }),
        ...box('k', { devices: { eth0: fixed } }),
        ...box('under_score', {}),
        net: { kind: 'lxd.network', name: 'net', config: { 'ipv4.address': '10.0.0.0/24' } },
        long: { kind: 'lxd.network', name: 'sixteen-letters-' },
        shot: { kind: 'lxd.snapshot', name: 'shot' },
        dots: { kind: 'lxd.image', name: '..', remote: 'ubuntu:24.04' },
        base: { kind: 'lxd.image', remote: 'ubuntu' },
      },
    })
    .run('validate');
  expect(status).toBe(1);
  for (const message of [
    /limits\.memory needs a unit[\s\S]*vmctl\.yaml:7[\s\S]*Did you mean 8192MiB\?/,
    /limits\.memory is set by the field "memory"/,
    /user\.vmctl is where vmctl keeps its mark/,
    /a container needs an image/,
    /a file needs either content or source/,
    /size is not a size/,
    /environment\.A cannot hold a line break/,
    /h: LXD would cut the text off/,
    /description is not valid here[\s\S]*NUL/,
    /the address "lxdbr0\/10\.0\.0\.5" is also that of j/,
    /An instance name is a host name/,
    /must be the host's own address/,
    /2 to 15 letters/,
    /needs either instance or volume/,
    /An alias cannot be/,
    /remote must name a remote and an image/,
  ])
    expect(stderr).toMatch(message);
});
