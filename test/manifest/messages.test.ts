import { expect, test } from 'vitest';
import { mistakes } from './support.ts';

const VM = 'resources:\n  vm:\n    kind: libvirt.domain\n    name: vm\n';

// Each mistake gives one message: "line:column what is wrong | remedy".
test.each([
  ['a no-break space after a key', 'locals:\n  x: 1\n  y:\u00a02', '3:5 this is a no-break space | Use a plain space.'],
  ['a Markdown fence', '```yaml\nlocals:\n  x: 1\n```', '1:1 this is a Markdown fence | Remove both ``` lines.'],
  ['a misspelt section', 'resorces: {}', '1:1 unknown key "resorces" in a manifest | Did you mean "resources"?'],
  ['a misspelt field', `${VM}    memroy: 1G\n`, '5:5 libvirt.domain has no field "memroy" | Did you mean "memory"?'],
  [
    'a misspelt nested field',
    `${VM}    lifecycle:\n      protekt: true\n`,
    '6:7 lifecycle has no field "protekt" | Did you mean "protect"?',
  ],
  [
    'a misspelt key of the language',
    `${VM}    depend_on: [vm]\n`,
    '5:5 libvirt.domain has no field "depend_on" | Did you mean "depends_on"?',
  ],
  [
    'a misspelt kind',
    'resources:\n  a:\n    kind: libvrt.pool',
    '3:11 there is no kind "libvrt.pool" | Did you mean "libvirt.pool"?',
  ],
  ['a misspelt resource', `${VM}    vcpus: \${{ mv.vcpus }}\n`, '5:16 "mv" is not defined here | Did you mean "vm"?'],
  [
    'a misspelt attribute',
    `${VM}    vcpus: 1\noutputs:\n  x: \${{ vm.ipp }}`,
    '7:10 libvirt.domain vm has no "ipp" | Did you mean "ip"?',
  ],
  ['a misspelt dependency', `${VM}    depends_on: [mv]\n`, '5:18 there is no resource "mv" | Did you mean "vm"?'],
  [
    'an attribute as a dependency',
    `${VM}    depends_on: ["\${{ r.hex }}"]\n  r: { kind: local.random }`,
    '5:18 expected a resource or its address | Name the resource itself, not an attribute.',
  ],
  [
    'a misspelt function in a branch not taken',
    "locals:\n  x: '${{ true ? 1 : flaten([]) }}'",
    '2:22 there is no function "flaten" | Did you mean "flatten"?',
  ],
  [
    'a misspelt choice',
    'resources:\n  a: { kind: local.ssh_key, type: ed2519 }',
    '2:35 type cannot be "ed2519" | Did you mean "ed25519"?',
  ],
  [
    'a duplicate key',
    `${VM}    vcpus: 1\n    vcpus: 2\n`,
    '6:5 duplicate key "vcpus" | Keep this one or the one at vmctl.yaml:5:5.',
  ],
  [
    'a resource declared twice',
    'resources:\n  a: { kind: local.random }\n---\nresources:\n  a: { kind: local.random }',
    '5:3 "a" is declared twice in resources | Rename this one or the one at vmctl.yaml:2:3.',
  ],
  ['a tab', 'resources:\n\ta:\n    kind: local.random', '2:1 YAML cannot be indented with tabs | Use spaces.'],
  [
    'a tab after spaces',
    'resources:\n  a:\n  \tkind: local.random',
    '3:3 YAML cannot be indented with tabs | Use spaces.',
  ],
  [
    'no-break spaces',
    'resources:\n\u00a0\u00a0a: { kind: local.random }',
    '2:1 this is a no-break space | Use a plain space. If it is meant, put the text in quotes.',
  ],
  [
    'an unquoted expression in [ ]',
    'locals:\n  x: [${{ 1 }}, 2]',
    '2:7 an expression inside [ ] or { } must be quoted | Write it as in ["${{ lab }}"].',
  ],
  [
    'an unquoted expression in { }',
    'locals:\n  x: { a: web-${{ 1 }} }',
    '2:15 an expression inside [ ] or { } must be quoted | Write it as in ["${{ lab }}"].',
  ],
  [
    'an unquoted expression in [ ] over lines',
    'locals:\n  x: [\n    ${{ 1 }},\n  ]',
    '3:5 an expression inside [ ] or { } must be quoted | Write it as in ["${{ lab }}"].',
  ],
  [
    'an unquoted expression with ": "',
    'locals:\n  x: ${{ true ? 1 : 2 }}',
    '2:6 an expression with ": " in it must be quoted | Put the whole value in quotes, as in \'${{ a ? "b" : "c" }}\'.',
  ],
  [
    'the same in a list',
    'locals:\n  x:\n    - ${{ true ? 1 : 2 }}',
    '3:7 an expression with ": " in it must be quoted | Put the whole value in quotes, as in \'${{ a ? "b" : "c" }}\'.',
  ],
  [
    'an unquoted expression with " #"',
    'locals:\n  x: ${{ "a #1" }}',
    '2:6 this ${{ is never closed | YAML reads " #" as a comment. Put the whole value in quotes.',
  ],
  [
    'an expression as a key',
    'locals:\n  x:\n    ${{ 1 }}: a',
    "3:5 a key cannot hold an expression | Compute the whole map: '${{ {key: value} }}'.",
  ],
  [
    'an unclosed expression',
    'locals:\n  x: a-${{ 1 }',
    '2:8 this ${{ is never closed | End it with }}, or write $${{.',
  ],
  [
    'an empty expression',
    'locals:\n  x: ${{ }}',
    '2:10 invalid expression: Unexpected token: EOF | Put an expression between the braces.',
  ],
  [
    'braces without a dollar',
    'locals:\n  x: {{ vars.a }}',
    '2:6 a key must be plain text | Write an expression as ${{ … }}, and quote text that starts with { or [.',
  ],
  [
    'curly quotes',
    'locals:\n  x: ${{ “a” }}',
    '2:10 invalid expression: Unexpected character: “ | Use straight quotes.',
  ],
  [
    "Terraform's ${var.x}",
    'variables: { x: {} }\nlocals:\n  y: web-${var.x}',
    '3:10 ${var.x} is not an expression here, and would stay as it is | Did you mean ${{ vars.x }}? For the text itself, write ${{ "${var.x}" }}.',
  ],
  [
    "Terraform's ${count.index}",
    'resources:\n  a:\n    kind: libvirt.pool\n    count: 1\n    name: a-${count.index}',
    '5:13 ${count.index} is not an expression here, and would stay as it is | Did you mean ${{ index }}? For the text itself, write ${{ "${count.index}" }}.',
  ],
  [
    "Terraform's var inside braces",
    'variables: { x: {} }\nlocals:\n  y: ${{ var.x }}',
    '3:10 "var" is not defined here | Did you mean "vars"?',
  ],
  [
    "Terraform's loop",
    'locals:\n  y: ${{ [for x in list] }}',
    '2:15 invalid expression: Expected RBRACKET, got IDENTIFIER | Write a loop as list.map(x, …) or list.filter(x, …).',
  ],
  [
    'a variable without vars',
    'variables: { x: {} }\nlocals:\n  y: ${{ x }}',
    '3:10 "x" is not defined here | Did you mean "vars.x"?',
  ],
  ['a variable with a bare value', 'variables:\n  x: 3', '2:6 variable "x" must be a map | Write "x: { default: … }".'],
  [
    'a hyphen in a resource key',
    'resources:\n  my-net:\n    kind: local.random',
    '2:3 a resource key takes letters, digits and underscores only | Expressions could not refer to it. Write "my_net".',
  ],
  [
    'a hyphen in a variable',
    'variables: { a-b: {} }\nlocals:\n  y: ${{ vars.a-1 }}',
    '3:10 vars has no "a" | A hyphen subtracts. Write vars["a-b"].',
  ],
  [
    'a tag',
    'locals:\n  y: !Ref x',
    '2:6 invalid YAML: Unresolved tag: !Ref | Quote a value that starts with "!". Use ${{ }} to refer to things.',
  ],
  [
    '!!binary, unless the guest is told to decode it',
    'locals:\n  y:\n    - { content: !!binary AAEC, path: a, encoding: b64 }\n    - { content: !!binary AAEC, path: b }',
    '4:27 the tag !!binary would not reach the guest | Add "encoding: b64" ("gz+b64" for gzip), which replaces an existing machine. To keep that as it is, only remove the tag.',
  ],
  [
    'an ordered map',
    'locals:\n  y: !!omap [a: 1]',
    '2:13 the tag !!omap is not supported | Remove the tag, and write a plain list or map.',
  ],
  [
    'a backslash in double quotes',
    'locals:\n  y: "C:\\images"',
    '2:9 invalid YAML: Invalid escape sequence \\i | Double the backslash, or use single quotes.',
  ],
  ['memory without a unit', `${VM}    memory: 8192\n`, '5:13 memory needs a unit | Did you mean 8192MiB?'],
  ['a decimal comma', `${VM}    memory: 1,5GiB\n`, '5:13 memory is not a size | Write it like 512MiB, 8GiB or 20 GB.'],
  [
    'overlapping subnets',
    'resources:\n  a: { kind: libvirt.network, name: a, addresses: [10.0.0.0/16] }\n  b: { kind: libvirt.network, name: b, addresses: [10.0.3.0/24] }',
    '3:51 the subnet 10.0.3.0/24 overlaps one of a | Give each its own subnet.',
  ],
  [
    'one remote name twice',
    `${VM}    count: 2\n`,
    '4:11 the domain name "vm" is also that of vm[0] | Give each its own domain name.',
  ],
  [
    'one file twice',
    'resources:\n  a: { kind: local.file, path: x, content: a }\n  b: { kind: local.file, path: ./y/../x, content: b }',
    '3:32 the file path "x" is also that of a | Give each its own file path.',
  ],
  [
    'a shell line',
    'resources:\n  a: { kind: local.command, create: echo hi }',
    '2:37 create must be a list, not text | Write it as [a, b], or as lines that start with "- ".',
  ],
  [
    'index without count',
    `${VM}    vcpus: \${{ index }}\n`,
    '5:16 "index" is not defined here | Add count to this resource.',
  ],
  [
    'self outside wait_for and provision',
    `${VM}    vcpus: \${{ self.vcpus }}\n`,
    '5:16 "self" is not defined here | It can be used in wait_for and provision only.',
  ],
  [
    'a misspelt attribute of self',
    `${VM}    wait_for: { http: "http://\${{ self.ipp }}/" }\n`,
    '5:35 self has no "ipp" | Did you mean "ip"?',
  ],
  [
    'for_each over maps',
    `${VM}    for_each: [{ a: 1 }]\n`,
    "5:15 for_each takes a map or a list of strings, not a list of other things | Give each item a key of its own, as in '${{ merge(list.map(x, {x.name: x})) }}'.",
  ],
  [
    'a condition as count',
    `${VM}    count: true\n`,
    '5:12 count must be a whole number, 0 or more | Use "when" for a condition.',
  ],
  [
    'a sensitive key',
    'variables: { x: { sensitive: true } }\nresources:\n  vm:\n    kind: libvirt.domain\n    name: vm\n    for_each: ${{ vars.x }}\n',
    '6:15 for_each cannot be sensitive | Addresses are shown. Derive it from other values, or use nonsensitive(…).',
  ],
  [
    'a resource that is left out',
    `${VM}    when: false\noutputs:\n  x: \${{ vm.ip }}`,
    '7:10 null has no "ip" | Write .?ip to get null.',
  ],
  [
    'an unknown provider',
    `${VM}    provider: lba\nproviders:\n  lab: { driver: libvirt }`,
    '5:15 there is no provider lba | Did you mean "lab"?',
  ],
  [
    'a cycle of locals',
    'locals:\n  a: ${{ locals.b }}\n  b: ${{ locals.a }}',
    '2:3 dependency cycle: locals.a → locals.b → locals.a | Remove one of these references.',
  ],
  [
    'a cycle under a provider',
    'locals:\n  a: ${{ locals.a }}\nproviders:\n  libvirt:\n    uri: ${{ locals.a }}',
    '2:3 dependency cycle: locals.a → locals.a | Remove one of these references.',
  ],
  [
    'a missing module',
    'resources:\n  m: { kind: module, source: ./none }',
    '2:30 cannot read /project/none: there is no such folder | Point source at a folder with a vmctl.yaml.',
  ],
  [
    'a module that includes itself',
    'resources:\n  m: { kind: module, source: . }',
    '2:30 this module includes itself | Point source at another folder.',
  ],
  [
    'a missing file',
    'locals:\n  x: ${{ file("none.txt") }}',
    '2:10 file: there is no such file: none.txt | Paths start at the folder of the file that holds them.',
  ],
  [
    'a wrong argument',
    'locals:\n  x: ${{ cidrhost("10.0.0.0/24", "a") }}',
    '2:10 cidrhost: "number" takes a number, not text | Call it as cidrhost(subnet, number).',
  ],
  [
    'too few arguments',
    'locals:\n  x: ${{ cidrhost("10.0.0.0/24") }}',
    '2:10 cidrhost takes 2 arguments, not 1 | For example: cidrhost("10.0.0.0/23", 300)',
  ],
  [
    'a host outside its subnet',
    'locals:\n  x: ${{ cidrhost("10.0.0.0/24", 256) }}',
    '2:10 cidrhost: the subnet is too small: 10.0.0.0/24 has 256 addresses, and none is number 256 | Use a shorter prefix or a lower number.',
  ],
  [
    'text plus a number',
    'locals:\n  x: ${{ "web" + 1 }}',
    '2:10 cannot use + on text and a number | Convert one side, with string(…) or int(…).',
  ],
  [
    'a list in text',
    'locals:\n  x: a${{ [1] }}',
    '2:11 cannot use a list as text | Pick one of its items or attributes, or use join(…) or jsonencode(…).',
  ],
  [
    'a file with nothing in it',
    '# nothing\n',
    '- the manifest in /project is empty | To declare nothing, write "resources: {}".',
  ],
])('%s', async (_, manifest, expected) => {
  expect((await mistakes(manifest)).map((line) => line.replace(/^vmctl.yaml:/, ''))).toEqual([expected]);
});

test('a mistake in a template is shown in the template', async () => {
  const files = { 'conf/a.tpl': 'one\r\ntwo ${{ stack.nme }}' };
  expect(await mistakes('locals:\n  x: ${{ template("conf/a.tpl") }}', { files })).toEqual([
    'conf/a.tpl:2:9 a map has no "nme" | Did you mean "name"?',
  ]);
});

test('Latin-1 is refused at its first odd byte', async () => {
  expect(await mistakes(Buffer.from('locals:\n  x: café', 'latin1'))).toEqual([
    'vmctl.yaml:2:9 this is not UTF-8 | Save it as UTF-8.',
  ]);
});

test('shell, Jinja and JavaScript are no mistakes, and nor are names that only one of two resources will have', async () => {
  const manifest = `variables: { big: { type: bool } }
locals:
  script: 'echo \${HOME} \${x:-a.b} {{ v1.local_hostname }} \${config.port} $\${{ github.ref }}'
resources:
  a: { kind: libvirt.pool, name: same, when: '\${{ vars.big }}' }
  b: { kind: libvirt.pool, name: same, when: '\${{ !vars.big }}' }`;
  expect(await mistakes(manifest)).toEqual([]);
});

test.each(['file', 'template'])('%s names the line that is not UTF-8', async (name) => {
  const files = { 'a.txt': Buffer.from('one\r\ncafé', 'latin1') };
  expect(await mistakes(`locals:\n  x: \${{ ${name}("a.txt") }}`, { files })).toEqual([
    expect.stringContaining(`2:10 ${name}: line 2 of the file is not UTF-8: a.txt | Save it as UTF-8`),
  ]);
});
