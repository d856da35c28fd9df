import type { Call } from './definition.ts';

const VERB = /%([-+0]*)(\d*)(?:\.(\d{1,2}))?(.?)/gs;
const BASES: Readonly<Record<string, number>> = { d: 10, x: 16, X: 16, o: 8, b: 2 };

/** printf, for `format(pattern, a, b)` and for CEL's `pattern.format([a, b])`. */
export function format(call: Call): string {
  const pattern = call.text(0);
  const given = call.values.slice(1);
  const values = given.length === 1 && Array.isArray(given[0]) ? call.list(1) : given;
  const counting = 'Give one value for each verb. Write %% for a percent sign.';
  let used = 0;

  const convert = (verb: string, precision: string | undefined): string => {
    const value = values[used++];
    if (value === undefined) return call.fail('there are more verbs than values', counting);
    if (verb === 'f') return call.number(1, value).toFixed(Number(precision ?? 6));
    if (verb === 'q') return JSON.stringify(call.text(1, value));
    if (verb === 's' || verb === 'v') {
      const text = verb === 'v' && typeof value === 'object' ? JSON.stringify(value) : call.text(1, value);
      return precision ? [...text].slice(0, Number(precision)).join('') : text;
    }
    const digits = call.integer(1, value).toString(BASES[verb]);
    return verb === 'X' ? digits.toUpperCase() : digits;
  };

  const result = pattern.replace(VERB, (whole, flags: string, width: string, precision, verb: string) => {
    if (whole === '%%') return '%';
    if (!/^[svqfdxXob]$/.test(verb)) call.fail('unknown verb', 'Use %s, %d, %f, %x, %o, %b, %q, %v or %%.', whole);
    const columns = Number(width);
    call.spendOnText(columns);
    let text = convert(verb, precision);
    const numeric = !'svq'.includes(verb);
    if (numeric && flags.includes('+') && !text.startsWith('-')) text = `+${text}`;
    if (flags.includes('-')) return text.padEnd(columns);
    if (!flags.includes('0')) return text.padStart(columns);
    const sign = numeric && /^[-+]/.test(text) ? text.charAt(0) : '';
    return sign + text.slice(sign.length).padStart(columns - sign.length, '0');
  });
  return used < values.length ? call.fail('there are more values than verbs', counting) : result;
}
