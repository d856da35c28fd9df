import { RE2JS } from 're2js';
import type { Value } from '../../../model/value.ts';
import { messageOf } from '../../../util/errors.ts';
import type { Call, Topic } from './definition.ts';

type Matcher = ReturnType<RE2JS['matcher']>;

const MAX_COMPILED = 256;
const LONGEST_PATTERN = 4096;
const compiled = new Map<string, RE2JS>();

/** RE2 never backtracks, so the cost is at most the size of the pattern times that of the text. */
function matcherOf(call: Call): Matcher {
  const source = call.text(1);
  if (source.length > LONGEST_PATTERN) call.fail('the pattern is too long', `Keep to ${LONGEST_PATTERN} characters.`);
  let pattern = compiled.get(source);
  if (!pattern) {
    try {
      pattern = RE2JS.compile(source);
    } catch (error) {
      const remedy = 'Patterns are RE2, which has no look-around or back-references. The text comes first.';
      call.fail('the pattern is not valid', remedy, messageOf(error));
    }
    if (compiled.size >= MAX_COMPILED) compiled.clear();
    compiled.set(source, pattern);
  }
  call.spendOnText(call.text(0).length * pattern.programSize());
  return pattern.matcher(call.text(0));
}

function matchOf(matcher: Matcher): Value {
  const groups = Array.from({ length: matcher.groupCount() }, (_, at) => matcher.group(at + 1));
  return groups.length > 0 ? groups : matcher.group(0);
}

function replaceMatches(call: Call): string {
  const [text, replacement, matcher] = [call.text(0), call.text(2), matcherOf(call)];
  const group = (_: string, digit: string) => {
    if (digit === '$') return digit;
    if (Number(digit) > matcher.groupCount()) call.fail('the pattern has no such group', 'Write $$ for a dollar sign.');
    const found = matcher.group(Number(digit)) ?? '';
    call.spendOnText(found.length);
    return found;
  };
  let result = '';
  let done = 0;
  while (matcher.find()) {
    call.caller.spend(1);
    call.spendOnText(replacement.length);
    result += text.slice(done, matcher.start()) + replacement.replace(/\$([\d$])/g, group);
    done = matcher.end();
  }
  return result + text.slice(done);
}

export const patterns: Topic = {
  title: 'Regular expressions',
  functions: {
    matches: {
      parameters: 'text, pattern',
      description: 'Whether an RE2 pattern matches anywhere in the text.',
      examples: [['"web-01".matches("^[a-z]+-[0-9]+$")', true]],
      call: (call) => matcherOf(call).find(),
    },
    regex: {
      parameters: 'text, pattern',
      description: 'The first match, or the list of its groups if the pattern has any. Null if nothing matches.',
      examples: [
        ['regex("web-01", "[0-9]+")', '01'],
        ['regex("22.04", r"(\\d+)\\.(\\d+)")', ['22', '04']],
      ],
      call: (call) => {
        const matcher = matcherOf(call);
        return matcher.find() ? matchOf(matcher) : null;
      },
    },
    regexall: {
      parameters: 'text, pattern',
      description: 'Every match, each as `regex` would give it.',
      examples: [['regexall("a1b22", "[0-9]+")', ['1', '22']]],
      call: (call) => {
        const matcher = matcherOf(call);
        const found: Value[] = [];
        while (matcher.find()) {
          call.caller.spend(1);
          found.push(matchOf(matcher));
        }
        return found;
      },
    },
    regexreplace: {
      parameters: 'text, pattern, replacement',
      description: 'Replaces every match. `$1` stands for the first group, and `$$` for a dollar sign.',
      examples: [['regexreplace("web_01", "([a-z]+)_0*", "$1-")', 'web-1']],
      call: replaceMatches,
    },
  },
};
