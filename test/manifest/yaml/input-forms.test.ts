import { expect, test } from 'vitest';
import { validate } from '../../../src/engine/plan/plan.ts';
import { type Given, load } from '../support.ts';

const CLEAN = `resources:
  réseau:
    kind: libvirt.network
    name: réseau-日本
    mode: isolated
    autostart: true
  vm:
    kind: libvirt.domain
    name: "22.10"
    memory: 1GiB
    running: false
    autostart: true
    interfaces:
      - network: \${{ réseau }}
  note:
    kind: local.file
    path: données/é.txt
    mode: "0644"
    content: |
      007
      \${{ file("模板.txt") }}
`;
const [HEAD, TAIL] = CLEAN.split(/(?= {2}note:)/);
const files = { '模板.txt': 'a\nb' };
const utf16 = (text: string) => Buffer.from(text, 'utf16le');
const crlf = (text: string) => text.replaceAll('\n', '\r\n');

async function specs(manifest: string | Buffer, given: Given = {}) {
  const decisions = validate(await load(manifest, { files: { ...files, ...given.files } }));
  return Object.fromEntries([...decisions].map(([address, { desired }]) => [address, desired.spec]));
}

test('the clean file means what it says', async () => {
  expect(await specs(CLEAN)).toMatchObject({
    réseau: { name: 'réseau-日本', mode: 'isolated' },
    vm: { name: '22.10', memory: 2 ** 30, running: false, interfaces: [{ network: { address: 'réseau' } }] },
    note: { path: 'données/é.txt', mode: '0644', content: '007\na\nb\n' },
  });
});

test.each([
  ['CRLF', crlf(CLEAN)],
  ['CR', CLEAN.replaceAll('\n', '\r')],
  ['a BOM', `\ufeff${CLEAN}`],
  ['UTF-16 from PowerShell', utf16(`\ufeff${crlf(CLEAN)}`)],
  ['UTF-16 with no byte-order mark', utf16(CLEAN)],
  ['UTF-16, big-endian', utf16(`\ufeff${CLEAN}`).swap16()],
  ['a narrow no-break space in an expression', CLEAN.replace('{{ réseau', '{{\u202fréseau')],
  ['an included file from Windows', CLEAN, { '模板.txt': utf16('\ufeffa\r\nb') }],
  ['documents', `---\n${HEAD}...\n---\n---\nresources:\n${TAIL}---\n`],
  ['two files joined, each with a BOM', `\ufeff${HEAD}\ufeff---\nresources:\n${TAIL}`],
  ['several files', HEAD, { 'é.vmctl.yml': `resources:\n${TAIL}`, 'empty.vmctl.yaml': '', '.#lock.vmctl.yaml': '[' }],
  ['a YAML 1.1 directive', `%YAML 1.1\n---\n${CLEAN}`],
  ['comments and blank lines', `# top\n\n${HEAD.replaceAll('\n', '  # why: ${{\n\n')}${TAIL}`],
  ['empty sections', `variables:\nlocals: {}\nproviders: ~\n${CLEAN}outputs:\n`],
  ['empty keys', CLEAN.replace('    memory', '    count:\n    depends_on: []\n    lifecycle:\n    vcpus:\n    memory')],
  ['anchors', CLEAN.replace('autostart: true', 'autostart: &on true').replace('autostart: true', 'autostart: *on')],
  [
    'merge keys',
    `locals:\n  a: &a { autostart: true }\n  b: &b { autostart: false, running: true }\n${HEAD.replace(/autostart: true(?=\n {4}inter)/, '<<: [*a, *b]')}${TAIL}`,
  ],
  ['yes and no', CLEAN.replaceAll('true', 'yes').replace('false', 'No')],
  ['on and off', CLEAN.replaceAll('true', 'ON').replace('false', 'off')],
  ['choices and units in any case', CLEAN.replace('isolated', 'Isolated').replace('1GiB', '1024 mib')],
  ['numbers as text', CLEAN.replace('"22.10"', '22.10').replace('"0644"', '0644')],
  ['a number as text, through a local', `locals: { v: 22.10 }\n${CLEAN.replace('"22.10"', '${{ locals.v }}')}`],
  [
    'an expression in a block',
    CLEAN.replace('\n      - network: ${{ réseau }}', ' >\n      ${{ [{"network":\n      réseau}] }}'),
  ],
])('%s', async (_, manifest, others = {}) => {
  expect([manifest, others]).not.toEqual([CLEAN, {}]);
  expect(await specs(manifest, { files: others })).toEqual(await specs(CLEAN));
});

test.each(['007', '0644', '22.10', '1e3', '0x1F', '1_000', '12345678901234567890', 'no', '2024-01-02', '1:30'])(
  '%s keeps its spelling where a field is text',
  async (text) => {
    expect((await specs(`resources:\n  a:\n    kind: local.file\n    path: a\n    content: ${text}`)).a.content).toBe(
      text,
    );
  },
);
