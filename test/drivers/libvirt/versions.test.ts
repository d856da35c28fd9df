/** What other daemons than the lab's answer. These are mocks; stock.slow.test.ts has libvirt 11 itself. */
import { Duplex } from 'node:stream';
import { expect, test } from 'vitest';
import { LibvirtClient } from '../../../src/drivers/libvirt/api/client.ts';
import { howToGetKvm } from '../../../src/drivers/libvirt/api/remedies.ts';
import { LibvirtError } from '../../../src/drivers/libvirt/api/rpc/errors.ts';
import { connection, volumes } from '../../../src/drivers/libvirt/api/rpc/procedures.ts';
import { machineIn } from '../../../src/drivers/libvirt/kinds/domain/xml/hardware.ts';
import { parseXml } from '../../../src/util/xml.ts';

const [CALL, STREAM, HOLE] = [0, 3, 6];

/** A daemon that takes one upload, and keeps its packets. */
function daemon(version) {
  const [packets, offsets] = [[], []];
  let input = Buffer.alloc(0);
  const answer = (frame) => {
    const [procedure, type, body] = [frame.readUInt32BE(12), frame.readUInt32BE(16), frame.subarray(28)];
    if (type !== CALL && body.length > 0) return packets.push({ type, body });
    if (type === CALL && procedure === volumes.upload.number)
      offsets.push(Number(body.readBigUInt64BE(body.length - 20)));
    const reply = Buffer.concat([frame.subarray(0, 28), Buffer.alloc(type === CALL ? 8 : 0)]);
    reply.writeUInt32BE(reply.length, 0);
    if (type === CALL) reply.writeUInt32BE(1, 16);
    if (procedure === connection.version.number) reply.writeUInt32BE(version, 32);
    socket.push(reply);
  };
  const socket = new Duplex({
    read() {},
    write(chunk, _, done) {
      input = Buffer.concat([input, chunk]);
      for (; input.length >= 4 && input.length >= input.readUInt32BE(0); input = input.subarray(input.readUInt32BE(0)))
        answer(input.subarray(0, input.readUInt32BE(0)));
      done();
    },
  });
  return { socket, packets, offsets };
}

test.each([
  [9_000_000, 6],
  [9_001_000, 0],
  [10_000_000, 0],
  [10_001_000, 6],
])('libvirt %i is sent %i of six runs of zeroes as holes, and the same bytes', async (version, holes) => {
  const daemons = [];
  const dial = async () => daemons[daemons.push(daemon(version)) - 1].socket;
  const client = await LibvirtClient.connect({ dial }, 'qemu:///system', new AbortController().signal);
  const [data, zeroes] = [Buffer.from('data'), Buffer.alloc(1_100_000)];
  const length = 6 * (data.length + zeroes.length);
  async function* extents() {
    for (let offset = 0; offset < length; offset += data.length + zeroes.length) {
      yield { offset, length: data.length, data };
      yield { offset: offset + data.length, length: zeroes.length };
    }
  }
  const volume = { pool: 'p', name: 'v', key: '/v' };
  await client.upload(volumes.upload, { volume, offset: 0, length, flags: 1 }, extents());
  await client.close();

  const { packets } = daemons.at(-1);
  expect(packets.filter(({ type }) => type === HOLE)).toHaveLength(holes);
  const stored = packets.map(({ type, body }) => (type === STREAM ? body : Buffer.alloc(body.readUInt32BE(4))));
  expect(Buffer.concat(stored).equals(Buffer.concat(Array(6).fill([data, zeroes]).flat()))).toBe(true);
});

test('libvirt 10.0 is sent each large hole as the end of a stream of its own', async () => {
  const daemons = [];
  const dial = async () => daemons[daemons.push(daemon(10_000_000)) - 1].socket;
  const client = await LibvirtClient.connect({ dial }, 'qemu:///system', new AbortController().signal);
  const [data, hole] = [Buffer.from('data'), 1 << 30];
  const step = data.length + hole;
  async function* extents() {
    for (let offset = 0; offset < 6 * step; offset += step) {
      yield { offset, length: data.length, data };
      yield { offset: offset + data.length, length: hole };
    }
  }
  const volume = { pool: 'p', name: 'v', key: '/v' };
  await client.upload(volumes.upload, { volume, offset: 0, length: 6 * step, flags: 1 }, extents());
  await client.close();

  const streams = daemons.slice(1).map(({ offsets, packets }) => [...offsets, ...packets.map(({ type }) => type)]);
  expect(streams).toEqual([0, 1, 2, 3, 4, 5].map((at) => [at * step, STREAM, HOLE]));
});

test('secure_boot is read from a loader that the manifest gives, whatever features libvirt 11 lists for it', () => {
  const xml = parseXml(`<domain><memory>1</memory><vcpu>1</vcpu><os firmware="efi">
    <firmware><feature enabled="no" name="enrolled-keys"/><feature enabled="yes" name="secure-boot"/></firmware>
    <loader secure="yes" type="pflash">/code.fd</loader></os></domain>`);
  expect(machineIn(xml, { loader: '/code.fd' }).secure_boot).toBe(true);
  expect(machineIn(xml, {}).secure_boot).toBe(false);
});

test.each([
  ['No such file or directory', true, 'in its firmware'],
  ['Not a directory', true, 'usermod -aG kvm'],
  ['Not a directory', false, "QEMU's user"],
])('without KVM, "%s" below /dev/kvm (in a session: %s) points at %s', async (reason, isSession, words) => {
  const call = (_, { path }) => Promise.reject(new LibvirtError(38, `Failed to open file '${path}': ${reason}`));
  expect(await howToGetKvm({ call, isSession })).toContain(words);
});
