import { basename, dirname } from 'node:path/posix';
import { type Topic, toText } from './definition.ts';
import { format } from './format.ts';

export const text: Topic = {
  title: 'Text',
  functions: {
    string: {
      parameters: 'value',
      description: 'A number or boolean as text.',
      examples: [['"web-" + string(1)', 'web-1']],
      aliases: ['tostring'],
      call: (call) => toText(call.value(0)),
    },
    format: {
      parameters: 'pattern, values...?',
      description: 'printf, with `%s`, `%d`, `%f`, `%x`, `%o`, `%b`, `%q` (quoted) and `%v` (anything).',
      examples: [
        ['format("%s-%02d", "web", 7)', 'web-07'],
        ['format("52:54:00:%02x:%02X", 10, 255)', '52:54:00:0a:FF'],
        ['"%.1f%%".format([99.25])', '99.3%'],
      ],
      call: format,
    },
    join: {
      parameters: 'list, separator?',
      description: "The items as one text. Terraform's order, with the separator first, works too.",
      examples: [
        ['["a", "b"].join(", ")', 'a, b'],
        ['join("-", [1, 2])', '1-2'],
      ],
      call: (call) => {
        const [list, between] = Array.isArray(call.value(1)) ? [1, 0] : [0, 1];
        const separator = call.has(between) ? call.text(between) : '';
        const items = call.list(list).map(toText);
        call.spendOnText(separator.length * items.length);
        return items.join(separator);
      },
    },
    split: {
      parameters: 'text, separator',
      description: "The pieces between separators. The text comes first, as in CEL and unlike Terraform's.",
      examples: [['"a,b".split(",")', ['a', 'b']]],
      call: (call) => {
        call.caller.spend(call.text(1) === '' ? call.text(0).length : 0);
        return call.text(1) === '' ? [...call.text(0)] : call.text(0).split(call.text(1));
      },
    },
    lines: {
      parameters: 'text',
      description: 'The lines that are not empty.',
      examples: [['lines("a\\n\\nb\\n")', ['a', 'b']]],
      call: (call) => call.text(0).match(/[^\r\n]+/g) ?? [],
    },
    replace: {
      parameters: 'text, old, new',
      description: 'Replaces every occurrence of plain text.',
      examples: [['replace("10.0.0.1", ".", "-")', '10-0-0-1']],
      call: (call) => {
        const replacement = call.text(2);
        return call.text(0).replaceAll(call.text(1), () => {
          call.spendOnText(replacement.length + 1);
          return replacement;
        });
      },
    },
    lower: {
      parameters: 'text',
      description: 'In lower case.',
      examples: [['lower("Web")', 'web']],
      aliases: ['lowerAscii'],
      call: (call) => call.text(0).toLowerCase(),
    },
    upper: {
      parameters: 'text',
      description: 'In upper case.',
      examples: [['upper("Web")', 'WEB']],
      aliases: ['upperAscii'],
      call: (call) => call.text(0).toUpperCase(),
    },
    trim: {
      parameters: 'text',
      description: 'Without white space at either end.',
      examples: [['trim(" key\\n")', 'key']],
      aliases: ['trimspace'],
      call: (call) => call.text(0).trim(),
    },
    trimprefix: {
      parameters: 'text, prefix',
      description: 'Without the prefix, if it has it.',
      examples: [['trimprefix("v1.2", "v")', '1.2']],
      call: (call) => call.text(0).slice(call.text(0).startsWith(call.text(1)) ? call.text(1).length : 0),
    },
    trimsuffix: {
      parameters: 'text, suffix',
      description: 'Without the suffix, if it has it.',
      examples: [['trimsuffix("a.qcow2", ".qcow2")', 'a']],
      call: (call) => {
        const [whole, suffix] = [call.text(0), call.text(1)];
        return whole.endsWith(suffix) ? whole.slice(0, whole.length - suffix.length) : whole;
      },
    },
    startsWith: {
      parameters: 'text, prefix',
      description: 'Whether it starts with the prefix.',
      examples: [['"web-1".startsWith("web")', true]],
      aliases: ['startswith'],
      call: (call) => call.text(0).startsWith(call.text(1)),
    },
    endsWith: {
      parameters: 'text, suffix',
      description: 'Whether it ends with the suffix.',
      examples: [['"a.iso".endsWith(".img")', false]],
      aliases: ['endswith'],
      call: (call) => call.text(0).endsWith(call.text(1)),
    },
    substring: {
      parameters: 'text, start, end?',
      description: 'The characters from `start` up to `end`. Negative positions count from the end.',
      examples: [['"abcdef".substring(1, 3)', 'bc']],
      call: (call) => [...call.text(0)].slice(call.integer(1), call.has(2) ? call.integer(2) : undefined).join(''),
    },
    indent: {
      parameters: 'text, spaces',
      description: 'Indents every line but the first, for text inside a YAML template.',
      examples: [['indent("a\\nb", 2)', 'a\n  b']],
      call: (call) => {
        const spaces = Math.max(0, call.integer(1));
        const lines = call.text(0).split('\n');
        call.spendOnText(spaces * lines.length);
        return lines.map((line, at) => (at > 0 && line ? ' '.repeat(spaces) + line : line)).join('\n');
      },
    },
    basename: {
      parameters: 'path',
      description: 'The last part of a path or URL.',
      examples: [['basename("https://example.org/a/disk.img")', 'disk.img']],
      call: (call) => basename(call.text(0)),
    },
    dirname: {
      parameters: 'path',
      description: 'All but the last part of a path.',
      examples: [['dirname("/srv/images/disk.img")', '/srv/images']],
      call: (call) => dirname(call.text(0)),
    },
  },
};
