/**
 * Notes are what a kind remembers about one object between steps and between runs, such as a task id. A kind names
 * their type as the third argument of `defineKind`. They are stored, so a released key keeps its name and meaning.
 */

/** The notes of a kind that keeps none. */
export type NoNotes = Record<never, never>;

/** The engine keeps these beside a kind's own notes. */
type ReservedKey = 'adopted' | 'assumed' | 'awaits_owner' | 'import';

/** Keys to write. Those that are left out keep their value, and undefined removes one. */
export type NotePatch<Notes> = Partial<Notes> & { readonly [Key in ReservedKey]?: never };
