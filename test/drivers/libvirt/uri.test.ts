import { homedir } from 'node:os';
import { expect, test } from 'vitest';
import { parseUri, socketCandidates } from '../../../src/drivers/libvirt/api/uri.ts';

test("the endpoint holds no path of the runner's, and the stored URI no home folder", () => {
  expect(parseUri(`qemu+libssh2://me@[::1]:22/system?keyfile=${homedir()}/a+b&socket=/run/s`)).toMatchObject({
    transport: 'ssh',
    host: '::1',
    user: 'me',
    name: 'qemu:///system',
    parameters: { keyfile: `${homedir()}/a+b` },
    endpoint: 'qemu+libssh2://me@[::1]:22/system?socket=/run/s',
    portable: 'qemu+libssh2://me@[::1]:22/system?keyfile=~/a%2Bb&socket=/run/s',
  });
});

test('a host with no transport means TLS, as it does to libvirt', () => {
  expect(parseUri('qemu://kvm1/system').transport).toBe('tls');
});

test.each([
  ['qemu:///system', ['/run/libvirt/virtqemud-sock', '/run/libvirt/libvirt-sock']],
  ['qemu:///system?mode=legacy', ['/run/libvirt/libvirt-sock']],
  ['qemu:///session?mode=direct', ['/run/libvirt/virtqemud-sock']],
])('%s tries the right sockets', (uri, sockets) => {
  expect(socketCandidates(parseUri(uri), '/run')).toEqual(sockets);
});

test.each([
  ['kvm1', 'not a libvirt URI'],
  ['qemu+shh://kvm1/system', 'no transport "shh"'],
  ['qemu+ssh://me:pw@kvm1/system', 'cannot hold a password'],
  ['qemu+ssh://kvm1/system?keyfle=x', 'no parameter "keyfle"'],
])('%s is refused', (uri, message) => {
  expect(() => parseUri(uri)).toThrow(message);
});
