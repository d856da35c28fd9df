import { asBoolean, asNumber, isList, isMap, typeName, type Value } from '../../model/value.ts';
import { UserError } from '../../util/errors.ts';
import { equal } from '../../util/json.ts';

function calculate(operator: string, a: number, b: number, whole: boolean): number | undefined {
  if (operator === '+') return a + b;
  if (operator === '-') return a - b;
  if (operator === '*') return a * b;
  if (operator === '/') return whole ? Math.trunc(a / b) : a / b;
  return operator === '%' ? a % b : undefined;
}

/** Results are rounded to the digits that a double always preserves, so that 0.1 + 0.2 is 0.3. */
const SIGNIFICANT_DIGITS = 15;

function arithmetic(operator: string, a: number, b: number, decimal: boolean): number | undefined {
  if ((operator === '/' || operator === '%') && b === 0) throw new UserError('division by zero', 'Check the divisor.');
  const result = calculate(operator, a, b, !decimal && Number.isInteger(a) && Number.isInteger(b));
  if (result === undefined) return undefined;
  if (!(Math.abs(result) <= Number.MAX_SAFE_INTEGER)) throw outOfRange();
  // Adding 0 turns -0 into 0.
  return Number.isInteger(result) ? result + 0 : Number(result.toPrecision(SIGNIFICANT_DIGITS));
}

export function outOfRange(): UserError {
  return new UserError('this number is out of range', 'Numbers are exact up to 2^53. Quote a longer one, as text.');
}

function compare<T extends number | string>(operator: string, a: T, b: T): boolean | undefined {
  if (operator === '<') return a < b;
  if (operator === '<=') return a <= b;
  if (operator === '>') return a > b;
  return operator === '>=' ? a >= b : undefined;
}

export function same(a: Value, b: Value): boolean {
  if (typeof a === 'number' || typeof b === 'number') return asNumber(a) === asNumber(b);
  return typeof a === 'boolean' || typeof b === 'boolean' ? asBoolean(a) === asBoolean(b) : equal(a, b);
}

/** A comparator for sorting. */
export function order(a: Value, b: Value): number {
  return operate('<', a, b, false) ? -1 : operate('>', a, b, false) ? 1 : 0;
}

/** Applies a binary operator to known values. Integers and decimals mix freely. */
export function operate(operator: string, a: Value, b: Value, decimal: boolean): Value {
  if (operator === '==') return same(a, b);
  if (operator === '!=') return !same(a, b);
  let result: Value | undefined;
  if (operator === 'in') {
    if (isList(b)) result = b.some((item) => same(a, item));
    else if (isMap(b)) result = typeof a !== 'object' && Object.hasOwn(b, String(a));
    else if (typeof a === 'string' && typeof b === 'string') result = b.includes(a);
  } else if (operator === '+' && isList(a) && isList(b)) result = [...a, ...b];
  else if (typeof a === 'string' && typeof b === 'string' && !'-*/%'.includes(operator)) {
    result = operator === '+' ? a + b : compare(operator, a, b);
  } else {
    const [left, right] = [asNumber(a), asNumber(b)];
    if (left !== undefined && right !== undefined) {
      result = arithmetic(operator, left, right, decimal) ?? compare(operator, left, right);
    }
  }
  if (result !== undefined) return result;
  throw new UserError(
    `cannot use ${operator} on ${typeName(a)} and ${typeName(b)}`,
    'Convert one side, with string(…) or int(…).',
  );
}
