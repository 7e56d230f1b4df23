// Finding a name from what is typed, slips included.

const folded = text => text.toLowerCase().normalize("NFKD").replace(/\p{M}/gu, "").replace(/[\s_-]+/g, " ").trim();
const joined = text => text.replaceAll(" ", "");

/** The fewest insertions, deletions, changes and swaps that turn `word` into some part of `text`. */
function edits(word, text) {
  const rows = [Array(text.length + 1).fill(0)];
  for (let i = 1; i <= word.length; i++) {
    const row = rows[i] = [i];
    for (let j = 1; j <= text.length; j++) {
      const isSwap = i > 1 && word[i - 1] === text[j - 2] && word[i - 2] === text[j - 1];
      row[j] = Math.min(rows[i - 1][j] + 1, row[j - 1] + 1, rows[i - 1][j - 1] + (word[i - 1] !== text[j - 1]),
        isSwap ? rows[i - 2][j - 2] + 1 : Infinity);
    }
  }
  return Math.min(...rows.at(-1));
}

/** Short words and numbers that differ by one character are seldom slips. */
const slipsAllowed = word => /\d/.test(word) ? 0 : Math.min(2, Math.floor(word.length / 5));

/** 0 for the very name, more for a looser match, and Infinity for none. */
export function distance(typed, text) {
  const query = folded(typed), whole = folded(text), words = query.split(" ");
  const tests = [text === typed, joined(whole) === joined(query), whole.startsWith(query), words.every(word => joined(whole).includes(word))];
  if (tests.includes(true)) return tests.indexOf(true);
  const slips = words.map(word => edits(word, joined(whole)));
  return words.every((word, at) => slips[at] <= slipsAllowed(word)) ? tests.length + slips.reduce((a, b) => a + b) : Infinity;
}
