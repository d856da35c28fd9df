import { expect, test } from 'vitest';
import { withPatch } from '../../../src/drivers/libvirt/kinds/shared/xml/patch.ts';
import { isSelector, select } from '../../../src/drivers/libvirt/kinds/shared/xml/selector.ts';
import { element, parseXml, serialise } from '../../../src/util/xml.ts';

const ORIGINAL = '<d><on>a</on><all><disk id="1"><to dev="a/b"/></disk><disk id="2"><n>x</n></disk></all></d>';

test.each([
  ['all/disk', ['1', '2']],
  ['all/disk[2]', ['2']],
  ["all/disk[to/@dev='a/b']", ['1']],
  ['all/disk[n="x"][@id="2"]', ['2']],
  ["all/disk[@id='3']", []],
])('%s selects %j', (path, ids) => {
  expect(isSelector(path)).toBe(true);
  expect(select(parseXml(ORIGINAL), path).map(({ found }) => found.attributes.id)).toEqual(ids);
});

test.each(['', '/d/on', '//disk', 'disk[0]', 'disk[@id=1]', 'disk/@id'])('"%s" is not a path', (path) => {
  expect(isSelector(path)).toBe(false);
});

test('a patch is applied once however often it is written, and is undone when dropped', async () => {
  const [xml, mark] = [parseXml(ORIGINAL), element('mark')];
  const write = async (patch: Parameters<typeof withPatch>[2]) => {
    await withPatch(xml, mark, patch, expect.unreachable, () => {});
    return serialise(xml);
  };
  const patch = [
    { path: 'on', text: '<b>' },
    { path: 'all/disk[2]', remove: true },
    { path: 'all/disk', attributes: { id: '9', io: 'x' }, add: '<extra/>' },
    { path: 'new/deep', attributes: { on: 'yes' } },
  ];
  const patched =
    '<d><on>&#60;b&#62;</on><all><disk id="9" io="x"><to dev="a/b"/><extra/></disk></all><new><deep on="yes"/></new></d>';
  expect(await write(patch)).toBe(patched);
  expect(await write(patch)).toBe(patched);
  expect(await write([])).toBe(ORIGINAL);
  await expect(write([{ path: "all/disk[@id='3']", text: 'x' }])).rejects.toThrow('nothing is at');
});
