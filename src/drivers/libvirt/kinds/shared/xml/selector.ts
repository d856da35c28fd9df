/** The part of XPath that patches use: child steps, each with any number of tests. */
import { type Element, element, findAll } from '../../../../../util/xml.ts';

type Test =
  { readonly position: number } | { readonly below: string; readonly attribute?: string; readonly value: string };

interface Step {
  readonly name: string;
  readonly tests: readonly Test[];
}

const NAME = String.raw`[A-Za-z_][\w.:-]*`;
const TEST = String.raw`\[(?:([1-9]\d*)|((?:${NAME}/)*)(@?)(${NAME}) ?= ?(?:'([^']*)'|"([^"]*)"))\]`;
const STEP = `(${NAME})((?:${TEST})*)`;
const WHOLE = new RegExp(`^(\\.|${STEP}(/${STEP})*)$`);

export const XML_NAME = new RegExp(`^${NAME}$`);

export function isSelector(text: string): boolean {
  return WHOLE.test(text);
}

function stepsOf(selector: string): Step[] {
  return [...selector.matchAll(new RegExp(STEP, 'g'))].map(([, name = '', tests = '']) => ({
    name,
    tests: [...tests.matchAll(new RegExp(TEST, 'g'))].map(
      ([, position, folders = '', at, last = '', single, double]) => {
        if (position) return { position: Number(position) };
        const value = single ?? double ?? '';
        return at ? { below: folders.slice(0, -1), attribute: last, value } : { below: folders + last, value };
      },
    ),
  }));
}

function passes(candidate: Element, at: number, test: Test): boolean {
  if ('position' in test) return test.position === at + 1;
  return (test.below ? findAll(candidate, test.below) : [candidate]).some(
    ({ attributes, text }) => (test.attribute ? attributes[test.attribute] : text) === test.value,
  );
}

export interface Match {
  readonly parent: Element | undefined;
  readonly found: Element;
}

/**
 * Returns the matching elements. With `onMake`, a missing element is created if its step has no test, and `onMake` is
 * called with its depth.
 */
export function select(root: Element, selector: string, onMake?: (depth: number) => void): Match[] {
  let matches: Match[] = [{ parent: undefined, found: root }];
  for (const [depth, { name, tests }] of stepsOf(selector).entries()) {
    matches = matches.flatMap(({ found: parent }) => {
      if (onMake && tests.length === 0 && findAll(parent, name).length === 0) {
        parent.children.push(element(name));
        onMake(depth + 1);
      }
      return tests
        .reduce((left, test) => left.filter((child, at) => passes(child, at, test)), findAll(parent, name))
        .map((found) => ({ parent, found }));
    });
  }
  return matches;
}

/** The selector's first `depth` steps. */
export function headOf(selector: string, depth: number): string {
  const steps = [...selector.matchAll(new RegExp(STEP, 'g'))].map(([step]) => step);
  return steps.slice(0, depth).join('/') || '.';
}
